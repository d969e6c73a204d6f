"""Whether an Ethos-U program would run on its board: the NPU, the memory, and the delegates' tensors."""

from etdrift.protocol import WorkerCall
from etdrift.pte.streams import Objection

FIT_BOARD = WorkerCall[[], tuple[Objection, ...]]("fit_board")
