"""Two checks of a program for an NPU: against its own TOSA, and against the simulator."""

from etdrift.compare.measurements import Comparison
from etdrift.protocol import WorkerCall

MATCH_TOSA = WorkerCall[[], Comparison | None]("match_tosa")
MATCH_SIMULATION = WorkerCall[[], bool]("match_simulation")
