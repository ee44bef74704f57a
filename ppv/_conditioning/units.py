"""The compiled loops of a small network, in single precision.

    z = A [x, 1] + V h,    h = a function of each unit's own rows of z,    m(x) = the last row of z

Unit u has the rows `edges[u]` to `edges[u + 1]`. One row makes a tanh, two a gate, and more a soft
maximum. Layer l has the units `layers[l]` to `layers[l + 1]`, and sees all earlier layers. The last
is the output. Arrays have shape (row, draw), but for the `table` of inputs.
"""

import numpy as np

from ppv._core.estimate import Array
from ppv._core.jit import compiled, inlined

f4 = np.float32
# How much of its running averages Adam forgets in a step: of the gradient, and of its square.
FORGET, FORGET_SQUARE = f4(0.1), f4(0.01)


@inlined
def _exp(x: f4) -> f4:
    """(1 + x / 256) ** 256, for x ≤ 0. It is near enough, and unlike exp it vectorises."""
    x = f4(1) + (x if x > f4(-16) else f4(-16)) * f4(1 / 256)
    x *= x
    x *= x
    x *= x
    x *= x
    x *= x
    x *= x
    x *= x
    return x * x


@inlined
def _tanh(x: f4) -> f4:
    small = _exp(f4(-2) * abs(x))
    size = (f4(1) - small) / (f4(1) + small)
    return size if x > 0 else -size


@compiled
def _activate(z: Array, h: Array, spare: Array) -> None:
    """Write a unit's value to `h`, and its gradient over `z`."""
    draws = range(len(h))
    if len(z) == 1:
        for i in draws:
            h[i] = value = _tanh(z[0, i])
            z[0, i] = f4(1) - value * value
    elif len(z) == 2:
        for i in draws:
            value, opening = z[0, i], _tanh(z[1, i])
            h[i] = value * (f4(1) + opening)
            z[0, i], z[1, i] = f4(1) + opening, value * (f4(1) - opening * opening)
    else:
        top, total = spare[-1], spare[-2]
        for i in draws:
            top[i], total[i], h[i] = z[0, i], 0, 0
        for row in range(len(z)):
            for i in draws:
                top[i] = z[row, i] if z[row, i] > top[i] else top[i]
        for row in range(len(z)):
            for i in draws:
                spare[row, i] = weight = _exp(z[row, i] - top[i])
                total[i] += weight
                h[i] += weight * z[row, i]
        for i in draws:
            total[i] = f4(1) / total[i]
            h[i] *= total[i]
        for row in range(len(z)):
            for i in draws:
                z[row, i] = spare[row, i] * total[i] * (f4(1) + z[row, i] - h[i])


@compiled
def forward(weights: Array, edges: Array, layers: Array, table: Array, work: Array) -> None:
    """Fill `work` with z, h and a spare. Each unit's rows of z are replaced by its gradient."""
    rows, units, split = edges[-1], layers[-2], edges[-1] * table.shape[1]
    z, h, spare = work[0, :rows], work[1, :units], work[2]
    np.dot(weights[:split].reshape(rows, -1), table.T, z)
    for layer in range(len(layers) - 1):
        start, stop = edges[layers[layer]], edges[layers[layer + 1]]
        if layer:
            np.dot(weights[split:].reshape(rows, units)[start:stop], h, spare[start:stop])
            for row in range(start, stop):
                for i in range(len(table)):
                    z[row, i] += spare[row, i]
        for unit in range(layers[layer], min(layers[layer + 1], units)):
            _activate(z[edges[unit] : edges[unit + 1]], h[unit], spare)


@compiled
def backward(
    weights: Array, edges: Array, layers: Array, table: Array, work: Array, gradient: Array
) -> None:
    """After `forward`, with the loss's gradient in the output written over the last row of z."""
    rows, units, split = edges[-1], layers[-2], edges[-1] * table.shape[1]
    z, h, back = work[0, :rows], work[1, :units], work[2, :units]
    later = weights[split:].reshape(rows, units)
    for layer in range(len(layers) - 3, -1, -1):
        start = edges[layers[layer + 1]]
        np.dot(later[start:].T, z[start:], back)
        for unit in range(layers[layer], layers[layer + 1]):
            for row in range(edges[unit], edges[unit + 1]):
                for i in range(len(table)):
                    z[row, i] *= back[unit, i]
    np.dot(z, table, gradient[:split].reshape(rows, -1))
    np.dot(z, h.T, gradient[split:].reshape(rows, units))


@compiled
def descend(
    state: Array,
    edges: Array,
    layers: Array,
    table: Array,
    target: Array,
    batches: Array,
    rates: Array,
    pace: Array,
    decay: Array,
    metric: Array,
) -> float:
    """Kingma and Ba's steps on the squared error + Σ decay × weight² + tr(A metric Aᵀ).

    `state` holds the weights and Adam's two averages. Each weight moves at its `pace` times the
    step's rate. Returns the mean squared error of the `batches`.
    """
    weights, mean, square = state[0], state[1], state[2]
    rows, size, width = edges[-1], batches.shape[1], table.shape[1]
    gradient, pull = np.empty(len(weights), f4), np.zeros(len(weights), f4)
    work, batch = np.zeros((3, rows + 2, size), f4), np.empty((size, width), f4)
    output, loss = work[0, rows - 1], 0.0
    for step in range(len(batches)):
        for i in range(size):
            draw = table[batches[step, i]]
            for column in range(width):
                batch[i, column] = draw[column]
        forward(weights, edges, layers, batch, work)
        for i in range(size):
            error = output[i] - target[batches[step, i]]
            output[i], loss = error / f4(size), loss + error * error
        backward(weights, edges, layers, batch, work, gradient)
        first = weights[: rows * width].reshape(rows, width)
        np.dot(first, metric, pull[: rows * width].reshape(rows, width))
        for k in range(len(weights)):
            # The last term keeps a dead weight's averages from underflow, which is slow.
            slope = gradient[k] + pull[k] + decay[k] * weights[k] + f4(1e-12)
            mean[k] += FORGET * (slope - mean[k])
            square[k] += FORGET_SQUARE * (slope * slope - square[k])
            weights[k] -= rates[step] * pace[k] * mean[k] / (np.sqrt(square[k]) + f4(1e-7))
    return loss / batches.size
