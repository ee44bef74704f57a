"""Ready-made models from the two source papers, and the data that the examples use.

The count models are `fep`, the fixed-effects Poisson (FEP); `rep`, the random-effects Poisson
(REP); and `dpmp`, the Dirichlet-process mixture of Poissons (DPMP).
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
