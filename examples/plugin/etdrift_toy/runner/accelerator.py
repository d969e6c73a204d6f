"""Executes one blob, as the accelerator would."""

import json
import math

import numpy as np

COMMANDS = {
    "addmm": lambda bias, left, right: bias + left @ right,
    "permute": np.transpose,
    "relu": lambda values: np.maximum(values, 0),
    "sigmoid": lambda values: 1 / (1 + np.exp(-values)),
    "fast_sigmoid": lambda values: np.clip(values / 4 + 0.5, 0, 1),
}


def execute(blob: bytes, arguments: list[np.ndarray], trace: bool) -> None:
    """`arguments` are the inputs, followed by the arrays that the outputs go into."""
    line, _, weights = blob.partition(b"\n")
    header, offset = json.loads(line), 0
    values = dict(zip(header["inputs"], arguments, strict=False))
    for name, shape in header["weights"].items():
        values[name] = np.frombuffer(weights, np.float32, math.prod(shape), offset).reshape(shape)
        offset += values[name].nbytes
    for name, command, operands in header["commands"]:
        if trace:
            print(f"toy: {name} = {command} {operands}")
        values[name] = COMMANDS[command](
            *(values[each] if isinstance(each, str) else each for each in operands)
        )
    for name, output in zip(header["outputs"], arguments[len(header["inputs"]) :], strict=True):
        output[...] = values[name]
