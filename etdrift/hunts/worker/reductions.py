"""The smaller models that a failing one could become, the boldest first.

Each try costs a build, so a general shrinker's hundreds of blind tries would take too long.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import torch

from etdrift.hunts.sketch import Extra, Root, Sketch, Step, Values
from etdrift.hunts.worker.layout import Layout
from etdrift.hunts.worker.operators import OPERATORS

Reduction = tuple[str, Sketch]  # with a label, by which one that has failed is not tried again
_SMALL = 4


def fewer_steps(sketch: Sketch, suspect: str | None) -> Iterator[Reduction]:
    """`suspect` is the step that the finding names."""
    layout, names = Layout.of(sketch), [step.name for step in sketch.steps]
    groups: dict[str, Collection[str]] = {}
    if suspect in names:
        before = {each.name for each, after in sketch.edges() if each and after.name == suspect}
        after = {after.name for each, after in sketch.edges() if each and each.name == suspect}
        alone = {suspect}
        groups = {"alone": alone, "producers": alone | before, "consumers": alone | after}
        groups["neighbours"] = alone | before | after
    if len(names) > 3:
        half, third = len(names) // 2, len(names) // 3
        parts = names[:half], names[half:], names[third:], names[:-third]
        groups |= {f"only {' '.join(part)}": part for part in parts}
    for label, kept in groups.items():
        yield label, restricted(sketch, layout, kept)
    for name in reversed(names):
        yield f"cut {name}", restricted(sketch, layout, set(names) - {name})
    for step in sketch.steps:
        yield f"bypass {step.name}", _bypassed(sketch, step)
    for step in sketch.steps:
        if not any(step.name in each.reads for each in sketch.steps):
            # It may matter only that a value has a second reader, which an output is too.
            others = tuple(each for each in sketch.steps if each is not step)
            returned = replace(sketch, steps=others, outputs=(*sketch.outputs, *step.reads))
            yield f"bypass {step.name} by outputs", restricted(returned, layout, set(names) - {step.name})
    for name in sketch.outputs:
        if any(name in step.reads for step in sketch.steps):
            yield (
                f"hide {name}",
                replace(sketch, outputs=tuple(each for each in sketch.outputs if each != name)),
            )
    plain = replace(sketch, dtype="float32"), replace(sketch, dynamic_axis=None)
    yield from zip(("float32", "static"), plain, strict=True)
    for root in sketch.roots:
        yield f"contiguous {root.name}", _with_root(sketch, replace(root, channels_last=False))
        yield f"normal {root.name}", _with_root(sketch, replace(root, values="normal"))
    for step in sketch.steps:
        yield from _plainer(sketch, step)


def _plainer(sketch: Sketch, step: Step) -> Iterator[Reduction]:
    def with_step(**changes: object) -> Sketch:
        changed = replace(step, **changes)  # type: ignore[arg-type]
        return _tidied(
            replace(sketch, steps=tuple(changed if each is step else each for each in sketch.steps))
        )

    yield f"unshare {step.name}", with_step(shares=None)
    yield f"plain {step.name}", with_step(attributes={})
    for name in step.attributes:
        kept = {key: value for key, value in step.attributes.items() if key != name}
        yield f"plain {step.name}.{name}", with_step(attributes=kept)
    for at, wanted in enumerate(OPERATORS[step.op].operands, 1):
        operand, simplest = step.operands[at], Extra(wanted.holders[0])
        options = [simplest]
        if isinstance(operand, Extra):
            options += [replace(operand, form=0), replace(operand, holder=simplest.holder)]
        for each in options:
            operands = (*step.operands[:at], each, *step.operands[at + 1 :])
            yield f"operand {step.name} {at} {each}", with_step(operands=operands)


def smaller_shapes(sketch: Sketch) -> Iterator[Reduction]:
    """A size of 1 is a special case of its own, so only the batch is shrunk that far."""
    for root in sketch.roots:
        least = [
            1 if at == 0 and len(root.shape) > 1 else min(size, _SMALL) for at, size in enumerate(root.shape)
        ]
        yield f"small {root.name}", _with_root(sketch, replace(root, shape=tuple(least)))
        for at, size in enumerate(root.shape):
            for smaller in dict.fromkeys((least[at], max(least[at], size // 2))):
                shape = (*root.shape[:at], smaller, *root.shape[at + 1 :])
                yield f"size {root.name} {at} {smaller}", _with_root(sketch, replace(root, shape=shape))


def restricted(sketch: Sketch, layout: Layout, kept: Collection[str]) -> Sketch:
    """What the kept steps read of the others becomes an input."""
    steps = [step for step in sketch.steps if step.name in kept]
    read = {name for step in steps for name in step.reads}
    cut = [
        _as_root(step.name, layout.values[step.name]) for step in sketch.steps if step.name in read - {*kept}
    ]
    # A layer's first user may be gone, and the next then owns it.
    owners: dict[str, str] = {}
    for at, step in enumerate(steps):
        owner = owners.setdefault(step.shares or step.name, step.name)
        steps[at] = replace(step, shares=None if owner == step.name else owner)
    return _tidied(replace(sketch, roots=(*sketch.roots, *cut), steps=tuple(steps)))


def _bypassed(sketch: Sketch, gone: Step) -> Sketch:
    def rewired(step: Step) -> Step:
        operands = tuple(gone.operands[0] if each == gone.name else each for each in step.operands)
        return replace(step, operands=operands, shares=None if step.shares == gone.name else step.shares)

    return _tidied(replace(sketch, steps=tuple(rewired(step) for step in sketch.steps if step is not gone)))


def _tidied(sketch: Sketch) -> Sketch:
    """With no input that nothing reads, and no step whose result goes nowhere."""
    read = {name for step in sketch.steps for name in step.reads}
    names = [step.name for step in sketch.steps]
    outputs = [*filter(names.__contains__, sketch.outputs), *(name for name in names if name not in read)]
    roots = tuple(root for root in sketch.roots if root.name in read)
    return replace(sketch, roots=roots, outputs=tuple(dict.fromkeys(outputs)))


def _as_root(name: str, value: torch.Tensor) -> Root:
    values: Values = "mask" if value.dtype == torch.bool else "integers"
    if value.is_floating_point():
        values = "positive" if value.min() > 0 else "normal"
    channels_last = not value.is_contiguous() and value.dim() == 4 and value.dim_order() == (0, 2, 3, 1)
    return Root(name, tuple(value.shape), values, channels_last)


def _with_root(sketch: Sketch, root: Root) -> Sketch:
    return replace(sketch, roots=tuple(root if each.name == root.name else each for each in sketch.roots))


def renamed(sketch: Sketch) -> Sketch:
    """A shrunk model's inputs have the names of the steps that were cut, which would mislead a reader."""
    names = {root.name: f"x{at + 1}" if at else "x" for at, root in enumerate(sketch.roots)}
    steps = tuple(
        replace(
            step,
            operands=tuple(
                names.get(each, each) if isinstance(each, str) else each for each in step.operands
            ),
        )
        for step in sketch.steps
    )
    return replace(
        sketch, roots=tuple(replace(root, name=names[root.name]) for root in sketch.roots), steps=steps
    )
