"""That a prediction can take its inputs as uncertain, and is defined at their draws."""

from pytensor.tensor.random.op import RandomVariable

from ppv._inputs.pymc.graphs.operations import kind, uncopied
from ppv._inputs.pymc.inputs.summing import InputEngine
from ppv._inputs.pymc.moments import likelihood
from ppv._inputs.pymc.prediction import Prediction
from ppv._inputs.pymc.solving.engine import Engine
from ppv._messages import listing

# The outcome is drawn once for each draw, as a check, unless that would take more values.
MAX_CHECKED = 2_000_000


def check_used(prediction: Prediction) -> None:
    inputs = prediction.inputs
    if idle := inputs.given.keys() - inputs.behind([prediction.outcome]):
        raise ValueError(
            f"{prediction.name!r} does not depend on the value of the uncertain "
            f"{listing(inputs.labels(idle))}, so that would change "
            "nothing. Leave it out of `new_data`."
        )


def check_in_range(engine: Engine) -> None:
    """A negative scale may leave the moments finite, but its family's sampler objects."""
    if not isinstance(engine, InputEngine):
        return
    outcome = uncopied(engine.prediction.outcome)
    is_family = kind(outcome) and isinstance(outcome.owner.op, RandomVariable)
    if not is_family or outcome.owner.op.ndim_supp or outcome.ndim != len(engine.points.shape):
        return
    arguments = likelihood.arguments(outcome)
    if kind(outcome) in likelihood.LOCATION:
        arguments = [value for value in arguments if value is not likelihood.location(outcome)]
    if not engine.inputs.behind(arguments) or engine.draws * engine.points.width > MAX_CHECKED:
        return
    try:
        engine.outcomes(1)
    except ValueError as error:
        raise ValueError(f"{error} {engine.advice}") from None
