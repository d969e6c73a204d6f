"""Verdicts on whether a case gives the same bytes twice."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from etdrift.compare import wording
from etdrift.compare.measurements import Built, Executed, Slot
from etdrift.findings import Finding, Kind
from etdrift.protocol import WorkerCall
from etdrift.vocabulary import BuildStage, Stage

_STAGES = {
    BuildStage.WEIGHTS: (Stage.LOAD, "the factory gives other weights"),
    BuildStage.EXPORT: (Stage.EXPORT, "the exported graph differs"),
    BuildStage.QUANTIZE: (Stage.QUANTIZE, "the quantized graph differs"),
    BuildStage.PARTITION: (Stage.PARTITION, "the partitions or their order differ"),
    BuildStage.DELEGATES: (Stage.LOWER, "a delegate's blob differs"),
    BuildStage.MEMORY_PLAN: (Stage.LOWER, "the memory plan differs"),
    BuildStage.PROGRAM: (
        Stage.LOWER,
        "the graph, the blobs and the memory plan agree, and the file does not",
    ),
}
_SHOWN_ENTRIES = 3

RUN_ON_MORE_THREADS = WorkerCall[[], Executed | None]("run_on_more_threads")
RUN_FILE = WorkerCall[[Path], Executed | None]("run_file")


def judge_rebuild(
    first: Built, second: Built, seeds: tuple[int, int], difference: str | None, numbers_moved: bool | None
) -> Finding:
    """For two builds that gave different programs. `difference` says where the files' bytes first differ."""
    pairs = zip(first.stages, second.stages, strict=False)
    ours, theirs = next((ours, theirs) for ours, theirs in pairs if ours.digest != theirs.digest)
    stage, what = _STAGES[ours.stage]
    if difference and ours.stage in (BuildStage.DELEGATES, BuildStage.PROGRAM):
        what += f": {difference}"
    elif ours.detail != theirs.detail:
        what += f": {_side_by_side(ours.detail or 'none', theirs.detail or 'none')}"
    numbers = {True: "The numbers moved", False: "The numbers did not move", None: "The second did not run"}
    return Finding(
        Kind.NONDETERMINISTIC_BUILD,
        stage,
        f"two builds of one source (hash seeds {seeds[0]} and {seeds[1]}, other addresses, another folder) "
        f"gave different programs. First at {ours.stage}, {what}. {numbers[numbers_moved]}",
    )


def judge_runs(
    first: Executed, variations: Sequence[tuple[str, str, Mapping[Slot, str]]]
) -> Iterator[Finding]:
    """Each variation has a name, a description and its outputs. The first that differs is the cause."""
    expected = first.passes[0]
    repeats = [("repeat", "on the same loaded method", digests) for digests in first.passes[1:]]
    for name, description, digests in (*repeats, *variations):
        if moved := [slot for slot, digest in expected.items() if digests.get(slot) != digest]:
            where = f"{wording.output_label(moved[0].output, moved[0].method)}, sample {moved[0].sample}"
            message = (
                f"{name}: one program and one input gave other bits {description} "
                f"({where}; {len(moved)} of {len(expected)} results)"
            )
            yield Finding(Kind.NONDETERMINISTIC_RUN, Stage.RUN, message, code=name)
            return


def _side_by_side(ours: str, theirs: str) -> str:
    """Of two lists of partitions, the first entries that differ."""
    pairs = [pair for pair in zip_longest(ours.split("; "), theirs.split("; ")) if pair[0] != pair[1]]
    sides = zip(*pairs[:_SHOWN_ENTRIES], strict=True)
    return ", against ".join("; ".join(entry or "nothing" for entry in side) for side in sides)
