from pathlib import Path

from etdrift.compare.measurements import TapMeasure
from etdrift.protocol import WorkerCall

# Takes a folder for the tensors of every tap, if they are to be kept.
MATCH_LAYERS = WorkerCall[[Path | None], tuple[TapMeasure, ...]]("match_layers")
