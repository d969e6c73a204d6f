"""DMA: fetches weights and tables, and copies, gathers and scatters tensors."""

import numpy as np

from etdrift.ethos_u.commands import Registers
from etdrift.ethos_u.errors import DamagedStream, Region
from etdrift.ethos_u.memory import Box, Selection
from etdrift.ethos_u.npu import Npu

_INTERNAL_BIT, _DIMENSIONS_BIT, _INDEXED_BIT = 8, 9, 11  # in DMA0_SRC_REGION and DMA0_DST_REGION


def transfer(npu: Npu) -> None:
    """Copies planes, each of which has rows of DMA0_LEN bytes."""
    registers = npu.registers
    outer = dimensions(registers, "SRC")
    planes = registers["DMA0_SIZE1"] if outer > 1 else 1
    rows = registers["DMA0_SIZE0"] if outer > 0 else 1
    sizes = planes, rows
    if outer == 3 or 0 in (*sizes, registers["DMA0_LEN"]):
        raise DamagedStream("the DMA has an unknown stride mode or a size of 0")
    source, destination = _rows(npu, "SRC", sizes), _rows(npu, "DST", sizes)
    npu.claim(source, "the source")
    npu.claim(destination, "the destination", writing=True)
    npu.memory.copy(source, _picked(npu, "SRC", sizes), destination, _picked(npu, "DST", sizes))
    if destination.region == Region.SHRAM:
        npu.tables_at_risk = False


def dimensions(registers: Registers, end: str) -> int:
    """How many dimensions it has beyond the first. A U85 uses the source's number for both ends."""
    return registers.field(f"DMA0_{end}_REGION", _DIMENSIONS_BIT, 2)


def is_indexed(registers: Registers, end: str) -> bool:
    return bool(registers.field(f"DMA0_{end}_REGION", _INDEXED_BIT))


def _rows(npu: Npu, end: str, sizes: tuple[int, int]) -> Box:
    """An indexed end has every row that an index may pick, so that no check depends on the indices."""
    registers, name = npu.registers, f"DMA0_{end}"
    planes, rows = sizes
    if npu.accelerator.is_u85 and is_indexed(registers, end):
        rows = registers.field("DMA0_IDX_MAX", 0, 31) + 1
    plane_stride = registers.number(f"{name}_STRIDE1", 32) if planes > 1 else 0
    row_stride = registers.number(f"{name}_STRIDE0", 32) if rows > 1 else 0
    internal = registers.field(f"{name}_REGION", _INTERNAL_BIT)
    region = Region.SHRAM if internal else registers.field(f"{name}_REGION", 0, 3)
    return Box(region, registers[name], (planes, rows, registers["DMA0_LEN"]), (plane_stride, row_stride, 1))


def _picked(npu: Npu, end: str, sizes: tuple[int, int]) -> Selection:
    if not (npu.accelerator.is_u85 and is_indexed(npu.registers, end)):
        return ()
    registers, (planes, rows) = npu.registers, sizes
    listed = Box(registers["DMA0_IDX_REGION"], registers["DMA0_IDX"], sizes, (4 * rows, 4), item_bytes=4)
    indices = npu.read(listed, "the list of indices")
    highest = registers.field("DMA0_IDX_MAX", 0, 31)
    if indices.min() < 0 or indices.max() > highest:
        npu.refuse_values("an index beyond DMA0_IDX_MAX")
    if end == "DST" and not np.diff(np.sort(indices)).all():
        npu.refuse_values("a scatter that writes one row twice")
    npu.allowance.hold(planes * rows * registers["DMA0_LEN"], "a gather or scatter")
    return np.arange(planes)[:, None], indices.clip(0, highest)
