from . import models
from ._api import decompose, levels, scope, shapley
from ._estimators.orders import scope_size
from ._messages import ReliabilityWarning
from ._plots.terms import plot_decomposition
from ._results.decomposition import Decomposition
from ._results.scope import Scope

__version__: str
__all__ = [
    "Decomposition",
    "ReliabilityWarning",
    "Scope",
    "decompose",
    "levels",
    "models",
    "plot_decomposition",
    "scope",
    "scope_size",
    "shapley",
]
