"""Ready-made models from the two source papers, and the data that the examples use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
