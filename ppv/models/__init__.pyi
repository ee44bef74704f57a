from ._challenger import challenger
from ._closed_forms import ClosedForm, beta_binomial, normal, normal_gamma, two_way_anova
from ._counts.fit import CountFit
from ._counts.fitting import dpmp, fep, rep
from ._counts.generators import CountGenerator
from ._counts.learning import EquivalentSize, LearningCurves, learning_curves
from ._counts.priors import Gamma, HalfNormal, InverseGammaVariance, Normal
from ._counts.pymc_models import dpmp_model, fep_model, rep_model
from ._counts.validation import ThreeWayResult, three_way_cv, three_way_sizes, three_way_split
from ._data import load_data
from ._glm.average import GLMAverage
from ._glm.fitting import glm_average

__all__ = [
    "ClosedForm",
    "CountFit",
    "CountGenerator",
    "EquivalentSize",
    "GLMAverage",
    "Gamma",
    "HalfNormal",
    "InverseGammaVariance",
    "LearningCurves",
    "Normal",
    "ThreeWayResult",
    "beta_binomial",
    "challenger",
    "dpmp",
    "dpmp_model",
    "fep",
    "fep_model",
    "glm_average",
    "learning_curves",
    "load_data",
    "normal",
    "normal_gamma",
    "rep",
    "rep_model",
    "three_way_cv",
    "three_way_sizes",
    "three_way_split",
    "two_way_anova",
]
