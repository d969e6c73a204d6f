"""Test vectors as a C header."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from etdrift.exports.contents import MethodFiles, Port

# C has no portable 16-bit floats, so those go as their bits.
_AS_BITS = (torch.float16, torch.bfloat16)
_C_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t"}
_HEAD = """\
/* Test vectors for model.pte. manifest.json has each tensor's name, dtype and shape.
 * Values are in the order of the program's memory, so they can be copied as they are. */
#ifndef MODEL_VECTORS_H
#define MODEL_VECTORS_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

/* An argument that is no tensor has no data. */
typedef struct {
    const void *data;
    size_t bytes;
} model_vector;
"""

Calls = Sequence[tuple[Sequence[Any], Sequence[Any]]]  # the inputs and the outputs of each sample


def header_text(methods: Mapping[str, MethodFiles], calls: Mapping[str, Calls]) -> str:
    lines = [_HEAD]
    for method, files in methods.items():
        name, samples = re.sub(r"\W", "_", method, flags=re.ASCII), calls[method][: files.firmware_samples]
        lines.append(f"#define {name.upper()}_SAMPLES {len(samples)}")
        for side, (noun, ports) in enumerate((("input", files.inputs), ("output", files.outputs))):
            lines += _constants(f"{name}_{noun}".upper(), ports)
            lines += _vectors(f"{name}_{noun}", ports, [each[side] for each in samples])
    return "\n".join([*lines, "#endif\n"])


def _constants(prefix: str, ports: Sequence[Port]) -> Iterator[str]:
    yield f"#define {prefix}S {len(ports)}"
    for position, port in enumerate(ports):
        if port.scale is not None:
            yield f"#define {prefix}_{position}_SCALE {_literal(np.float32(port.scale))}"
            yield f"#define {prefix}_{position}_ZERO_POINT ({port.zero_point})"
        if port.fed_by_output is not None:
            yield f"#define {prefix}_{position}_FED_BY_OUTPUT {port.fed_by_output}"
    yield ""


def _vectors(prefix: str, ports: Sequence[Port], samples: Sequence[Sequence[Any]]) -> Iterator[str]:
    rows = []
    for sample, values in enumerate(samples):
        cells = []
        for position, (port, value) in enumerate(zip(ports, values, strict=True)):
            if port.dim_order is None or not value.numel():
                cells.append("{NULL, 0}")
                continue
            name, array = f"{prefix}_{position}_of_{sample}", _in_memory_order(value, port.dim_order)
            yield f"static const {_C_TYPES.get(array.dtype.name, f'{array.dtype.name}_t')} {name}[] = {{"
            yield textwrap.indent(textwrap.fill(", ".join(map(_literal, array)), 106), "    ")
            yield "};"
            cells.append(f"{{{name}, sizeof {name}}}")
        rows.append(f"    {{{', '.join(cells)}}},")
    if ports:
        yield from (f"static const model_vector {prefix}s[][{len(ports)}] = {{", *rows, "};", "")


def _in_memory_order(tensor: torch.Tensor, dim_order: Sequence[int]) -> Any:
    flat = tensor.detach().permute(list(dim_order)).contiguous().reshape(-1)
    flat = torch.view_as_real(flat).reshape(-1) if flat.is_complex() else flat
    return (flat.view(torch.uint16) if flat.dtype in _AS_BITS else flat).numpy()


def _literal(value: Any) -> str:
    """C reads it back as exactly this value."""
    if not isinstance(value, np.floating):
        return "INT64_MIN" if int(value) == -(2**63) else str(int(value))
    if not np.isfinite(value):
        return "NAN" if np.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return np.format_float_scientific(value, trim="0") + ("f" if isinstance(value, np.float32) else "")
