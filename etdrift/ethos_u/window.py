"""The window that convolution and pooling slide over the IFM."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from etdrift.ethos_u.commands import Registers
from etdrift.ethos_u.errors import DamagedStream
from etdrift.ethos_u.memory import Array
from etdrift.ethos_u.npu import Npu, check_size

Pair = tuple[int, int]  # y, x

_UPSCALE_BY_REPEATING, _UPSCALE_WITH_ZEROS = 1, 2


@dataclass(frozen=True)
class Window:
    size: Pair  # with dilation
    stride: Pair
    dilation: Pair
    padding: tuple[Pair, Pair]  # before and after, on each axis
    positions: Pair  # the OFM's height and width

    @classmethod
    def of(cls, registers: Registers) -> "Window":
        bits = [registers.field("KERNEL_STRIDE", bit) for bit in range(10)]
        window = cls(
            size=(registers.size("KERNEL_HEIGHT"), registers.size("KERNEL_WIDTH")),
            stride=(1 + bits[1] + 2 * bits[9], 1 + bits[0] + 2 * bits[6]),
            dilation=(1 + bits[4], 1 + bits[3]),
            padding=(
                (registers["IFM_PAD_TOP"], registers["IFM_PAD_BOTTOM"]),
                (registers["IFM_PAD_LEFT"], registers["IFM_PAD_RIGHT"]),
            ),
            positions=(registers.size("OFM_HEIGHT"), registers.size("OFM_WIDTH")),
        )
        if min(window.unpadded(0), window.unpadded(1)) < 1:
            raise DamagedStream("the padding leaves no room for the IFM")
        return window

    @property
    def taps(self) -> Pair:
        return -(-self.size[0] // self.dilation[0]), -(-self.size[1] // self.dilation[1])

    @property
    def is_padded(self) -> bool:
        return self.padding != ((0, 0), (0, 0))

    def swept(self, axis: int) -> int:
        return (self.positions[axis] - 1) * self.stride[axis] + self.size[axis]

    def unpadded(self, axis: int) -> int:
        """No register holds the IFM's height or width: they follow from the OFM's."""
        return self.swept(axis) - sum(self.padding[axis])

    def slices(self, axis: int) -> Iterator[slice]:
        """For each tap, what it sees of the padded IFM."""
        reach = self.swept(axis) - self.size[axis] + 1
        for start in range(0, self.size[axis], self.dilation[axis]):
            yield slice(start, start + reach, self.stride[axis])

    def read(self, npu: Npu, depth: int, fill: int = 0) -> Array:
        """The IFM less its zero point, upscaled and padded."""
        check_size((self.swept(0), self.swept(1), depth))
        height, width = self.unpadded(0), self.unpadded(1)
        upscale = npu.registers["IFM_UPSCALE"]
        if not upscale:
            values = npu.read_input("IFM", (height, width, depth))
        elif upscale in (_UPSCALE_BY_REPEATING, _UPSCALE_WITH_ZEROS):
            stored = npu.read_input("IFM", ((height + 1) // 2, (width + 1) // 2, depth))
            values = stored.repeat(2, axis=0).repeat(2, axis=1)[:height, :width]
            if upscale == _UPSCALE_WITH_ZEROS:
                values[1::2] = values[:, 1::2] = 0
        else:
            raise DamagedStream(f"IFM_UPSCALE has the unknown mode {upscale}")
        return self.pad(values, fill)

    def pad(self, values: Array, fill: int = 0) -> Array:
        return np.pad(values, (*self.padding, (0, 0)), constant_values=fill) if self.is_padded else values
