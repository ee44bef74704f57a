"""The options of a decision, as columns that lie side by side for each prediction point."""

import numpy as np
from scipy import sparse

from ppv._inputs.contrasts import Contrast
from ppv._messages import listing, suggestion
from ppv._results.description import Axes, readable


def with_options(contrast: Contrast | None, axes: Axes, dim: str | None) -> Contrast | None:
    """Each option's gain over the first, after any `contrast` of points that have these `axes`.

    What all the options share cancels, and with it the noise of simulating that.
    """
    if dim is None:
        return contrast
    axes = contrast.axes if contrast else axes
    if not isinstance(dim, str):
        raise TypeError(
            f"`options` names the dimension that holds the alternatives; got {dim!r}. To choose "
            "among columns, pass their list as the target."
        )
    points = axes.numbered()
    # The rows of a model's prediction are often labelled by a predictor, such as the treatment.
    labels = points[dim] if dim in (*points.dims, *points.coords) else None
    if labels is None or labels.ndim != 1:
        raise ValueError(
            f"`options` names {dim!r}, which is not a dimension of the target. "
            f"{suggestion(dim, points.dims)}"
        )
    [along] = labels.dims
    if labels.size < 2 or len(set(labels.values.tolist())) < labels.size:
        raise ValueError(
            f"A decision needs two or more options, each once, but {dim!r} has "
            f"{listing(labels.values)}. Give the target one entry for each option."
        )
    numbers = points.transpose(..., along).values.reshape(-1, labels.size)
    each = sparse.eye_array(axes.points, format="csc")
    gains = each[:, numbers.ravel()] - each[:, np.repeat(numbers[:, 0], labels.size)]
    note = f"The options are {listing(map(readable, labels.values))}; more is better."
    return Contrast(
        sparse.csc_array(contrast.matrix @ gains if contrast else gains),
        Axes.of(points, without=[along]),
        f"{contrast.description} {note}" if contrast else note,
        tuple(_plain(readable(label)) for label in labels.values),
    )


def _plain(label: object) -> str | float:
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, int | float) else str(label)
