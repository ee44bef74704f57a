from . import models
from ._api import decompose, levels, scope, shapley
from ._estimators.orders import scope_size
from ._messages import ReliabilityWarning
from ._plots.terms import plot_decomposition
from ._results.decomposition import Decomposition
from ._results.scope import Scope
from ._sources.averages.average import ModelAverage
from ._sources.averages.building import average

__version__: str
__all__ = [
    "Decomposition",
    "ModelAverage",
    "ReliabilityWarning",
    "Scope",
    "average",
    "decompose",
    "levels",
    "models",
    "plot_decomposition",
    "scope",
    "scope_size",
    "shapley",
]
