"""A C compiler reads the header's values back bit for bit."""

import subprocess

import torch

from etdrift.exports.contents import MethodFiles, Port
from etdrift.exports.worker.header import header_text
from etdrift.runners.base import to_bytes

DUMP = """
#include <stdio.h>
#include "vectors.h"
int main(void) {
    for (int i = 0; i < FORWARD_INPUTS; i++)
        if (forward_inputs[0][i].data)
            fwrite(forward_inputs[0][i].data, 1, forward_inputs[0][i].bytes, stdout);
    return FORWARD_OUTPUT_0_SCALE != 0.1f || FORWARD_OUTPUT_0_ZERO_POINT != -3 || FORWARD_SAMPLES != 1;
}
"""


def test_every_dtype_and_layout_survives(tmp_path):
    odd = torch.tensor([0.0, -0.0, 1, 1e-45, 0.1, 3e38, torch.inf, -torch.inf, torch.nan])
    tensors = [
        *(odd.to(dtype) for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16)),
        torch.tensor([-(2**63), 2**63 - 1]),
        torch.tensor([True, False]),
        torch.tensor(-128, dtype=torch.int8),
        torch.arange(24.0).reshape(1, 2, 3, 4).to(memory_format=torch.channels_last),
        torch.empty(0),
    ]
    inputs = [Port("*/ x", "", tuple(each.shape), each.dim_order()) for each in tensors]
    files = MethodFiles((*inputs, Port("count")), (Port("y", "int8", (), (), 0.1, -3),), False, 2, 1)
    calls = {"forward": [([*tensors, 7], [tensors[6]])] * 2}
    (tmp_path / "vectors.h").write_text(header_text({"forward": files}, calls))
    (tmp_path / "dump.c").write_text(DUMP)
    subprocess.run(["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "dump.c"], cwd=tmp_path, check=True)
    written = subprocess.check_output([tmp_path / "a.out"])
    assert written == b"".join(to_bytes(each, each.dim_order()) for each in tensors)
