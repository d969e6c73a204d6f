from pathlib import Path

from etdrift.compare.measurements import TapMeasure
from etdrift.protocol import WorkerCall

# Takes a folder for the tensors of every tap, and the start of the tapped programs' paths, to keep either.
MATCH_LAYERS = WorkerCall[[Path | None, Path | None], tuple[TapMeasure, ...]]("match_layers")
