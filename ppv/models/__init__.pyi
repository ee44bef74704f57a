from ._challenger import challenger
from ._closed_forms import ClosedForm, beta_binomial, normal, normal_gamma, two_way_anova
from ._data import load_data
from ._glm.average import GLMAverage, glm_average

__all__ = [
    "ClosedForm",
    "GLMAverage",
    "beta_binomial",
    "challenger",
    "glm_average",
    "load_data",
    "normal",
    "normal_gamma",
    "two_way_anova",
]
