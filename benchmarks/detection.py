"""Plants faults in the zoo's models, and counts those that etdrift and ExecuTorch's own tolerances catch."""

import argparse
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from planting import KINDS, Fault

import etdrift
from etdrift.zoo import catalog

XNNPACK, TOSA = ("xnnpack-fp32", "xnnpack-int8"), ("tosa-fp", "tosa-int")
EVERYWHERE = (
    "scale",
    "zero point",
    "rounding",
    "saturation",
    "one channel",
    "border",
    "stale buffer",
    "float16 sum",
)
# For each model, its targets and the kinds that it has a place for.
PLAN = {
    "gated_ffn": (XNNPACK + TOSA, (*EVERYWHERE, "approximation")),
    "depthwise_cnn": (XNNPACK + TOSA, (*EVERYWHERE, "padding", "transposed weights")),
    "inverted_residual": (XNNPACK, (*EVERYWHERE, "padding", "transposed weights")),
    "keyword_spotter": (XNNPACK, ("padding", "transposed weights", "one channel", "rounding")),
    "attention": (
        (*XNNPACK, "tosa-fp"),
        (*EVERYWHERE, "approximation", "swapped operands", "transposed weights"),
    ),
}
SAMPLES = 3
# The Tester's `atol`, to which its tests of quantized models add one step. Leaving out `rtol` flatters it.
TESTER_ATOL = 1e-3


@dataclass(frozen=True)
class Outcome:
    model: str
    fault: Fault
    layers: Sequence[str]
    caught: bool
    placed: bool  # at the right layer, and at no other
    caught_by_tester: bool


def faults(model: str, kinds: Sequence[str], seed: int, folder: Path) -> Iterator[Fault]:
    targets, possible = PLAN[model]
    for target in targets:
        for position, (name, kind) in enumerate(KINDS.items()):
            if name in possible and name in kinds and kind.precision in target.replace("-fp", "-fp32"):
                for index, size in enumerate(kind.sizes):
                    note = folder / f"{target}-{position}-{index}"
                    yield Fault(name, size, target, 1000 * seed + 10 * position + index, note)


def measure(model: str, planted: Sequence[Fault], store: Path, jobs: int | None) -> Iterator[Outcome | str]:
    """A fault that does not count gives the reason."""
    factory = catalog.ARCHITECTURES[model]()
    result = etdrift.verify(
        factory["module"],
        inputs=factory["inputs"][:SAMPLES],
        calibration=factory["calibration"],
        targets=[{"name": each.note.name, "extends": each.target, "lower": each} for each in planted],
        checks=["layers"],
        expected=[{"kind": ["mismatch", "error"], "reason": "planted, so it needs no second try"}],
        store=store,
        jobs=jobs,
        tensors=False,
    )
    errors = dict(
        etdrift.connect(store).sql("SELECT target, max(max_abs_err) FROM outputs GROUP BY ALL").fetchall()
    )
    for fault, case in zip(planted, result.cases, strict=True):
        if case.status == "error":
            yield f"did not build or run: {fault.kind} on {fault.target}"
            continue
        note = json.loads(fault.note.read_text())
        if not note["changed"]:
            yield "changed no tensor"
            continue
        found = [each for each in case.findings if each.kind == "mismatch"]
        named = [
            {each.layer, *re.findall(r"[\w.]+", each.message.partition("): ")[0])}
            for each in found
            if each.layer
        ]
        placed = len(named) == len(found) > 0 and all(names.intersection(note["layers"]) for names in named)
        yield Outcome(
            model,
            fault,
            note["layers"],
            bool(found),
            placed,
            errors[case.target] > TESTER_ATOL + note["step"],
        )


def report(outcomes: Sequence[Outcome], left_out: Counter[str]) -> None:
    print(f"{'kind':20} {'faults':>6} {'caught':>8} {'placed':>8} {'Tester':>8}")
    for kind in (*KINDS, "all"):
        if chosen := [each for each in outcomes if kind in ("all", each.fault.kind)]:
            columns = zip(
                *((each.caught, each.placed, each.caught_by_tester) for each in chosen), strict=True
            )
            print(f"{kind:20} {len(chosen):6}", *(f"{sum(each) / len(chosen):8.1%}" for each in columns))
    for each in outcomes:
        if not each.placed:
            verdict, fault = "misplaced" if each.caught else "missed", each.fault
            place = f"{each.layers[0]} of {each.model} on {fault.target}"
            print(f"{verdict}: {fault.kind} {fault.size:g} at {place}")
    for reason, count in left_out.items():
        print(f"left out, {count}: {reason}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=PLAN)
    parser.add_argument("--kind", action="append", choices=KINDS)
    parser.add_argument("--seed", type=int, default=0, help="chooses the layers")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    measured: list[Outcome | str] = []
    for model in options.model or PLAN:
        with tempfile.TemporaryDirectory() as name:
            if planted := list(faults(model, options.kind or list(KINDS), options.seed, Path(name))):
                measured += measure(model, planted, Path(name) / "store", options.jobs)
    report(
        [each for each in measured if isinstance(each, Outcome)],
        Counter(each for each in measured if isinstance(each, str)),
    )


if __name__ == "__main__":
    main()
