"""`decompose_entropy`."""

from dataclasses import dataclass
from typing import Any

from ppv._api.calling import announced, in_order, open_source, verb
from ppv._inputs.request import Arguments, Named
from ppv._measures.entropy import Entropy
from ppv._results.decomposition import EntropyDecomposition


@dataclass(frozen=True, kw_only=True)
class WithClasses(Arguments):
    probs: Named | None = None
    class_dim: str | None = None


@verb(WithClasses)
def decompose_entropy(data: Any, arguments: WithClasses) -> EntropyDecomposition:
    """Where does the uncertainty about a class come from?

    Splits the predictive entropy by the chain rule of mutual information. With the default
    ``by=[...]`` the two terms are the usual epistemic and aleatoric uncertainty.

    Parameters
    ----------
    data, by
        As for `decompose`, whose options it takes too.
    target : str, optional
        With `model`, a Bernoulli, categorical or ordinal variable; or any other, with a
        `transform` that names an event, such as ``lambda y: y > 300``.
    probs : str or DataArray, optional
        Without `model`, the class probabilities given each draw.
    class_dim : str, optional
        The dimension of `probs` that holds the classes. By default the one along which they add
        up to one; if there is none, each value is the probability of a yes-or-no event.

    Returns
    -------
    EntropyDecomposition

    Examples
    --------
    >>> draws = pd.DataFrame({"coin": [0, 1] * 100, "p": [0.0, 1.0] * 100})
    >>> ppv.decompose_entropy(draws, probs="p", by=["coin"]).entropy.round(3).values
    array([0.693, 0.   ])
    """
    target, probs, measure = arguments.target, arguments.probs, Entropy()
    request = arguments.request(
        target=target if probs is None else probs, form=measure.form, class_dim=arguments.class_dim
    )
    request.refuse(
        ["mean", "sd", "var", "contrast"],
        "does not apply to classes. Pass their probabilities as `probs`.",
    )
    if request.transform and (probs is not None or not request.transform.is_event):
        raise ValueError(
            "For an entropy, `transform` must name a yes-or-no event of a model's outcome, such as "
            "lambda y: y > 300. For any other function, use `ppv.decompose`."
        )
    if probs is not None and (target is not None or request.model is not None):
        raise ValueError("Give either `probs`, or a `model` and its target; not both.")
    if probs is None and request.model is None and not hasattr(data, "factors"):
        raise ValueError(
            "Entropy needs class probabilities, not drawn classes. Pass `probs=` or `model=`."
        )
    return announced(EntropyDecomposition(in_order(open_source(data, request), measure)))
