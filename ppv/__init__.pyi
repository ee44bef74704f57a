from . import models
from ._api.assess import assess
from ._api.average import average
from ._api.compare import compare
from ._api.covariance import decompose_covariance
from ._api.decompose import decompose
from ._api.each import each
from ._api.entropy import decompose_entropy
from ._api.levels import levels
from ._api.partition import partition
from ._api.plan import plan
from ._api.rank import rank
from ._api.read import read
from ._api.scope import scope, shapley
from ._api.value import decompose_value
from ._averages.average import ModelAverage
from ._core.orders import scope_size
from ._inputs.studies.study import Study
from ._messages import ReliabilityWarning
from ._plots.averages import plot_inclusion, plot_weights
from ._plots.band import plot_band
from ._plots.counts import plot_learning, plot_mixing, plot_predictive
from ._plots.partition import plot_partition
from ._plots.plan import plot_plan
from ._plots.ranking import plot_ranking
from ._plots.stacks import plot_compare, plot_scope
from ._plots.terms import plot_decomposition
from ._results.decomposition import CovarianceDecomposition, Decomposition, EntropyDecomposition
from ._results.partition import Partition
from ._results.ranking import Ranking
from ._results.scope import Scope
from ._results.study_plan import StudyPlan
from ._results.value import ValueDecomposition

__version__: str
__all__ = [
    "CovarianceDecomposition",
    "Decomposition",
    "EntropyDecomposition",
    "ModelAverage",
    "Partition",
    "Ranking",
    "ReliabilityWarning",
    "Scope",
    "Study",
    "StudyPlan",
    "ValueDecomposition",
    "assess",
    "average",
    "compare",
    "decompose",
    "decompose_covariance",
    "decompose_entropy",
    "decompose_value",
    "each",
    "levels",
    "models",
    "partition",
    "plan",
    "plot_band",
    "plot_compare",
    "plot_decomposition",
    "plot_inclusion",
    "plot_learning",
    "plot_mixing",
    "plot_partition",
    "plot_plan",
    "plot_predictive",
    "plot_ranking",
    "plot_scope",
    "plot_weights",
    "rank",
    "read",
    "scope",
    "scope_size",
    "shapley",
]
