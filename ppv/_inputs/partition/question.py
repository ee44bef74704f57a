"""What `partition` is asked, beyond a `Request`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ppv._inputs.request import Named


@dataclass(frozen=True)
class Question:
    """`fixed`, `group_sd` and `family` stand in for a model."""

    by: Any
    scale: str
    fixed: Named | float | None
    group_sd: Mapping[str, Named | float] | None
    family: str | None

    def refuse_components(self, reason: str) -> None:
        for name in ("fixed", "group_sd", "family"):
            if getattr(self, name) is not None:
                raise ValueError(f"`{name}` {reason}")
