"""Which inputs are drawn together, and what knowing some of them settles."""

from collections.abc import Collection
from functools import cache, cached_property

from pytensor.graph import ancestors

from ppv._core.blocks import Effects
from ppv._inputs.pymc.graphs.operations import COPIES, Tensor, operation, random_parts
from ppv._inputs.pymc.inputs.placing import Inputs
from ppv._inputs.pymc.solving.noises import owner

# Each of these can be undone, element by element, if its other inputs are fixed.
INVERTIBLE = {"Add", "Sub", "Neg", "Exp", "Log", "Log1p", "Sqrt", "Sigmoid", "DimShuffle", *COPIES}

type Lot = frozenset[str]


class Sharing:
    """Inputs that share a random source, directly or through others, are one *lot*.

    `used` are the inputs on which the prediction depends.
    """

    def __init__(self, inputs: Inputs, used: Collection[str]) -> None:
        self.inputs, self.feeds, self.used = inputs, inputs.feeds, frozenset(used)
        self.core = cache(self._core)

    @cached_property
    def lots(self) -> list[Lot]:
        lots: list[Lot] = []
        for names in self.feeds.values():
            joined = names.union(*(lot for lot in lots if lot & names))
            lots = [*(lot for lot in lots if not lot & names), joined]
        return lots

    def sources(self, names: Collection[str]) -> list[Tensor]:
        return [source for source, fed in self.feeds.items() if not fed.isdisjoint(names)]

    def effects(self, known: Collection[str]) -> Effects:
        """The sources behind the `known` inputs take their sampled values."""
        return frozenset(map(owner, self.sources(known)))

    def is_settled(self, lot: Lot, known: Collection[str]) -> bool:
        """Whether the prediction depends on those sources only by way of what is known.

        If not, the sampled sources say more than was learned, and a regression must forget that.
        """
        ours, others = sorted(lot & set(known)), sorted(lot & self.used - set(known))
        if not ours or not others:
            return True
        if (table := self.inputs.given[ours[0]].table) is not None:
            alone, both = (table.cells(self.inputs.labels(own)) for own in (ours, ours + others))
            return table.is_few and alone.max() == both.max()
        fixed = {self.core(name) for name in ours}
        reached = set(ancestors([self.inputs.tensors[name] for name in others], blockers=fixed))
        return (reached - fixed).isdisjoint(self.sources(ours))

    def _core(self, name: str) -> Tensor:
        """The simplest tensor that is known just when the input is, as `u` is with `10 + 2 * u`."""
        tensor = self.inputs.tensors[name]
        while True:
            parts = tensor.owner.inputs
            random, kind = [part for part in parts if random_parts([part], ())], operation(tensor)
            if len(random) != 1:
                return tensor
            if kind == "Mul" or (kind == "TrueDiv" and random[0] is parts[0]):
                fixed = self.inputs.parameters.evaluate([p for p in parts if p is not random[0]])
                is_invertible = all(factor.all() for factor in fixed)
            else:
                is_invertible = kind in INVERTIBLE or (kind == "Cast" and "float" in tensor.dtype)
            if not is_invertible:
                return tensor
            [tensor] = random
