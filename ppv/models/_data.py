"""The packaged data sets."""

from importlib.resources import files

import pandas as pd

from ppv._messages import suggestion

NAMES = ("cbpp", "challenger", "nmes4406", "sleepstudy")


def load_data(name: str) -> pd.DataFrame:
    """Load a public data set that ships with ppv.

    Parameters
    ----------
    name : str
        - "sleepstudy": reaction times (Belenky et al. 2003), as in R's lme4.
        - "cbpp": disease in cattle herds (Lesnoff et al. 2004), as in R's lme4.
        - "challenger": O-ring damage (Dalal, Fowlkes and Hoadley 1989).
        - "nmes4406": physician visits (Deb and Trivedi 1997), as in R's AER.

    Examples
    --------
    >>> ppv.models.load_data("sleepstudy").shape
    (180, 3)
    """
    if name not in NAMES:
        raise ValueError(f"There is no data set {name!r}. {suggestion(name, NAMES)}")
    with files("ppv.models").joinpath("data", f"{name}.csv").open("rb") as stream:
        return pd.read_csv(stream)
