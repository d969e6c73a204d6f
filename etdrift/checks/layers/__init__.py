from pathlib import Path

from etdrift.compare.measurements import TapMeasure
from etdrift.protocol import WorkerCall

# Its arguments say where to keep the tensors of every tap, and the tapped programs. None keeps nothing.
MATCH_LAYERS = WorkerCall[[Path | None, Path | None], tuple[TapMeasure, ...]]("match_layers")
