"""A CmdStanPy fit, as a table of draws."""

from typing import Any

import pandas as pd

NO_DRAWS = (
    "{} holds Stan's `{}` result, which has no draws and so no variance. Use `sample`, or "
    "`laplace` for draws around the mode."
)
# The first columns of each method's output. Stan writes the variables after them, as declared.
FIRST_COLUMNS = ("lp__", "lp_approx__", "log_p__")


def is_fit(data: Any) -> bool:
    return any(base.__module__.startswith("cmdstanpy.stanfit") for base in type(data).__mro__)


def to_frame(fit: Any) -> pd.DataFrame:
    """The draws after warm-up, under Stan's own names."""
    if hasattr(type(fit), "optimized_params_np"):
        raise ValueError(NO_DRAWS.format("The fit", "optimize"))
    if hasattr(type(fit), "variational_sample_pd"):
        return fit.variational_sample_pd
    if hasattr(fit, "previous_fit"):
        return fit.draws_pd(inc_sample=True)
    if hasattr(fit, "draws_pd"):
        return fit.draws_pd()
    return pd.DataFrame(fit.draws(), columns=fit.column_names)
