"""Two checks of a Cortex-M program: whether CMSIS-NN can compute its calls, and whether it did."""

from dataclasses import dataclass

from etdrift.protocol import WorkerCall


@dataclass(frozen=True)
class BadCall:
    code: str  # of the rule that it breaks
    text: str  # names the kernel and the remedy
    method: str
    instruction: int
    layer: str | None


@dataclass(frozen=True)
class Review:
    bad_calls: tuple[BadCall, ...]
    left_out: tuple[str, ...]  # a sentence for each thing that could not be checked


# Takes the core, and the release of CMSIS-NN.
REVIEW_CALLS = WorkerCall[[str, str | None], Review]("review_cmsis_nn_calls")
