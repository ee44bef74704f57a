"""Drawing a loop's normal noise beforehand, so that all draws can take each step together."""

from collections.abc import Sequence
from dataclasses import replace

import pytensor.tensor as pt
from pytensor.graph import Apply, ancestors
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.random.type import RandomType

from ppv._inputs.pymc.graphs.evaluation import loop_body
from ppv._inputs.pymc.graphs.operations import Tensor, generators, is_array, kind, random_parts
from ppv._inputs.pymc.graphs.rewriting import Rewriter, Rule, generator


def with_noise_outside(node: Apply, elementary: Rule) -> Sequence[Tensor] | None:
    """The outputs of a random `Scan`, from one that takes standard normal sequences instead.

    None unless all that is random in it is normal, once it has been made `elementary`.
    """
    op, info = node.op, node.op.info
    states = op.outer_untraced_sit_sot(node.inputs)
    if info.as_while or info.n_mit_mot or not all(isinstance(v.type, RandomType) for v in states):
        return None
    if len(generators(node)) != len(states):
        return None
    inputs, outputs = loop_body(op)
    own = op.inner_untraced_sit_sot(inputs)
    outputs = Rewriter({}, elementary)([output for output in outputs if is_array(output)])
    parts = random_parts(outputs, [])
    if not parts or any(kind(part) != "NormalRV" for part in parts):
        return None

    first = _first_step(node, inputs)
    name = next((rng.name for rng in generators(node)), None)
    rewrite, inner, outer = Rewriter({}), [], []
    for rv in (n.outputs[-1] for n in toposort(outputs) if n.outputs[-1] in parts):
        size, *params = rewrite(rv.owner.inputs[1:])
        shape = size if is_array(size) else pt.broadcast_shape(*params)
        lengths = first([pt.as_tensor(shape[axis]) for axis in range(rv.ndim)])
        sequence = pt.random.normal(
            size=[node.inputs[0], *lengths], rng=generator(name), return_next_rng=True
        )[1]
        flat = [axis + 1 for axis, one in enumerate(rv.type.broadcastable) if one]
        outer.append(pt.specify_broadcastable(sequence, *flat) if flat else sequence)
        inner.append(noise := pt.tensor(dtype=sequence.dtype, shape=outer[-1].type.shape[1:]))
        first.done[noise] = outer[-1][0]
        rewrite.done[rv] = (params[0] + params[1] * noise).astype(rv.dtype)
    outputs = rewrite(outputs)
    if not set(own).isdisjoint(ancestors(outputs)):
        return None
    loop = Scan(
        [*inner, *(value for value in inputs if value not in own)],
        outputs,
        replace(info, n_seqs=info.n_seqs + len(inner), n_untraced_sit_sot=0),
    )
    count, *others = (value for value in node.inputs if value not in states)
    return [*loop(count, *outer, *others, return_list=True), *states]


def _first_step(node: Apply, inputs: Sequence[Tensor]) -> Rewriter:
    """Puts the body's inputs in terms of the loop's, which gives their shapes."""
    op, outer = node.op, node.inputs
    firsts = [sequence[0] for sequence in op.outer_seqs(outer)]
    for state, taps in zip(op.outer_mitsot(outer), op.info.mit_sot_in_slices, strict=True):
        firsts += [state[0]] * len(taps)
    firsts += [state[0] for state in op.outer_sitsot(outer)]
    firsts += [*op.outer_untraced_sit_sot(outer), *op.outer_non_seqs(outer)]
    return Rewriter(dict(zip(inputs, firsts, strict=True)))
