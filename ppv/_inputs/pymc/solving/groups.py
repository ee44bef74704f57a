"""Independent groups of points, whose sums can be integrated one by one and then added up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ppv._core.estimate import Array
from ppv._inputs.pymc.points import Points


@dataclass(frozen=True)
class Groups:
    """Points that have different `labels` share no random element. `reached` holds each group's."""

    labels: Array
    reached: Sequence[frozenset[int]]

    @classmethod
    def of(cls, codes: Array, sets: Sequence[frozenset[int]], among: range) -> "Groups":
        """From each point's code for its set of elements, of which only those `among` count."""
        from scipy.sparse.csgraph import connected_components

        used, places = np.unique(codes, return_inverse=True)
        which = np.repeat(np.arange(len(used)), [len(sets[code]) for code in used])
        elements = np.fromiter((e for code in used for e in sets[code]), int, len(which))
        inside = (among.start <= elements) & (elements < among.stop)
        which, elements = which[inside], elements[inside]
        size = len(used) + among.stop
        links = sparse.coo_array((np.ones(len(which)), (which, len(used) + elements)), (size, size))
        labels = connected_components(links, directed=False)[1][: len(used)]
        # Points that depend on nothing go together.
        labels = np.unique(np.where(np.isin(np.arange(len(used)), which), labels, -1), False, True)[
            1
        ]
        reached: list[set[int]] = [set() for _ in range(labels.max(initial=-1) + 1)]
        for label, element in zip(labels[which].tolist(), elements.tolist(), strict=True):
            reached[label].add(element)
        return cls(labels[places], list(map(frozenset, reached)))

    def split(self, block: Points) -> tuple[Points, sparse.csr_array]:
        """A contrast for each group in each of the block's, and the matrix that adds them up."""
        assert block.contrast is not None
        entries, count = block.contrast.matrix.tocoo(), len(self.reached)
        keys = entries.col.astype(np.int64) * count + self.labels[entries.row]
        keys, columns = np.unique(keys, return_inverse=True)
        width = max(len(keys), 1)
        matrix = sparse.csc_array((entries.data, (entries.row, columns)), (len(self.labels), width))
        sums = (np.ones(len(keys)), (np.arange(len(keys)), keys // count))
        parts = replace(block, contrast=replace(block.contrast, matrix=matrix, options=()))
        return parts, sparse.csr_array(sums, (width, block.width))
