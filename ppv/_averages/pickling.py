"""Pickling a Bambi model without the whole namespace in which it was made."""

import io
import re
from typing import Any

import cloudpickle
from formulae.environment import Environment


def bambi_bytes(model: Any) -> bytes:
    """A formula refers to all its caller's variables. Only those that it names are kept."""
    text = " ".join([model.formula.main, *model.formula.additionals])
    names = set(re.findall(r"\w+", text))

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, thing: Any) -> Any:
            if not isinstance(thing, Environment):
                return super().reducer_override(thing)
            space = thing.namespace
            return Environment, ([{name: space[name] for name in names if name in space}],)

    Pickler(buffer := io.BytesIO()).dump(model)
    return buffer.getvalue()
