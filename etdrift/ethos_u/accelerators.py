"""What differs between the configurations of the Ethos-U55, U65 and U85."""

from dataclasses import dataclass
from enum import IntEnum

from etdrift.ethos_u.errors import Unsupported

TABLE_BYTES = 2048  # of lookup tables, on every configuration


class NpuFamily(IntEnum):
    """By the product field of the CONFIG register."""

    U55 = 0
    U65 = 1
    U85 = 2


@dataclass(frozen=True)
class Accelerator:
    family: NpuFamily
    macs: int
    shram_bytes: int  # of one core; on a U85 only the tables' memory has addresses
    weight_streams: int = 1

    @property
    def name(self) -> str:
        return f"ethos-{self.family.name.lower()}-{self.macs}"

    @property
    def is_u85(self) -> bool:
        return self.family is NpuFamily.U85

    @property
    def outstanding_dmas(self) -> int:
        return {NpuFamily.U55: 1, NpuFamily.U65: 2, NpuFamily.U85: 4}[self.family]

    @property
    def tables_start(self) -> int:
        return self.shram_bytes - TABLE_BYTES

    @property
    def tables_share_banks(self) -> bool:
        """The smallest SHRAM keeps no banks for tables: an operation without one accumulates there."""
        return self.family is NpuFamily.U55 and self.macs <= 64


ACCELERATORS = (
    Accelerator(NpuFamily.U55, 32, 16 * 1024),
    Accelerator(NpuFamily.U55, 64, 16 * 1024),
    Accelerator(NpuFamily.U55, 128, 24 * 1024),
    Accelerator(NpuFamily.U55, 256, 48 * 1024),
    Accelerator(NpuFamily.U65, 256, 48 * 1024),
    Accelerator(NpuFamily.U65, 512, 48 * 1024, weight_streams=2),
    Accelerator(NpuFamily.U85, 128, TABLE_BYTES),
    Accelerator(NpuFamily.U85, 256, TABLE_BYTES),
    Accelerator(NpuFamily.U85, 512, TABLE_BYTES, weight_streams=2),
    Accelerator(NpuFamily.U85, 1024, TABLE_BYTES, weight_streams=4),
    Accelerator(NpuFamily.U85, 2048, TABLE_BYTES, weight_streams=4),
)


def from_config(word: int) -> Accelerator:
    product, macs = word >> 28, 1 << (word & 15)
    for accelerator in ACCELERATORS:
        if (accelerator.family, accelerator.macs) == (product, macs):
            return accelerator
    raise Unsupported(f"an NPU of product number {product} with {macs} MACs")
