"""A board for `defaults.two_layers`, whose output is wrong whenever the program has a tap."""

from pathlib import Path

import numpy as np

from etdrift.pte.reader import read_program

tapped = len(read_program(Path("program.pte")).methods["forward"].outputs) > 1
hidden = np.maximum(np.fromfile("i0.bin", np.float32), 0)
(np.tanh(hidden) + np.float32(tapped)).tofile("out-0.bin")
if tapped:
    hidden.tofile("out-1.bin")
