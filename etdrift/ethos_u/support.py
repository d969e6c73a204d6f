"""The modes that are not simulated, recognised from an operation's registers before anything runs.

No stream that we have seen Vela make of a TOSA graph uses these, so an implementation would be a guess.
"""

from collections.abc import Iterator

from etdrift.ethos_u.commands import Operation, Registers
from etdrift.ethos_u.errors import StreamFault, Unsupported
from etdrift.ethos_u.feature_maps import ElementFormat, StorageMode
from etdrift.ethos_u.operations import accumulators, dma, elementwise, output, pooling
from etdrift.ethos_u.scaling import IMPLEMENTED_ROUNDINGS, u85_scale
from etdrift.ethos_u.window import Window


def require_support(operation: Operation, is_u85: bool) -> None:
    try:
        feature = next(_features(operation, is_u85), None)
    except StreamFault:  # an unset register, which the run reports in its turn
        return
    if feature is not None:
        raise Unsupported(feature)


def _features(operation: Operation, is_u85: bool) -> Iterator[str]:
    registers, mode = operation.registers, operation.mode
    if operation.unit == "DMA":
        yield from _of_dma(registers, is_u85)
        return
    yield from _of_output(registers, is_u85)
    if operation.unit in ("CONV", "DEPTHWISE", "POOL") and accumulators.width(registers, is_u85) == 16:
        yield "floating-point accumulators"
    if operation.unit == "ELEMENTWISE":
        yield from _of_elementwise(registers, mode, is_u85)
    elif operation.unit == "POOL":
        yield from _of_pooling(registers, mode, is_u85)
    elif operation.unit == "RESIZE":
        if mode == "REPLICATE" and (registers["KERNEL_HEIGHT_M1"] or registers["KERNEL_WIDTH_M1"]):
            yield "a RESIZE that replicates more than one pixel"
    else:
        if registers.field("KERNEL_STRIDE", 5):
            yield "4x4 kernel decomposition"
        if ElementFormat.of("IFM", registers, is_u85).bits > 16:
            yield "a convolution of an IFM with more than 16 bits"


def _of_dma(registers: Registers, is_u85: bool) -> Iterator[str]:
    if not is_u85:
        if dma.dimensions(registers, "SRC") or dma.dimensions(registers, "DST"):
            yield "a DMA with two or three dimensions on a U55 or U65"
        return
    indexed = [dma.is_indexed(registers, end) for end in ("SRC", "DST")]
    if all(indexed):
        yield "a DMA that is indexed at both ends"
    if any(indexed) and dma.dimensions(registers, "SRC") > 1 and registers["DMA0_IDX_SKIP1"]:
        yield "a DMA with 64-bit indices"


def _of_output(registers: Registers, is_u85: bool) -> Iterator[str]:
    if registers.field("ACTIVATION", 0, 5) in (output.U85_BUILT_IN if is_u85 else output.U55_BUILT_IN):
        yield "the built-in tanh and sigmoid"
    if not is_u85:
        return
    if registers.field("OFM_PRECISION", 9, 2) and registers.field("OFM_PRECISION", 11, 3):
        yield "an OFM that is both reversed and transposed"
    if (rounding := u85_scale(registers, "OFM_SCALE").rounding) not in IMPLEMENTED_ROUNDINGS:
        yield f"{rounding.name} rounding"
    if any(
        ElementFormat.of(name, registers, is_u85).storage is StorageMode.TILE3X1 for name in ("IFM", "OFM")
    ):
        yield "TILE3X1 storage"


def _of_elementwise(registers: Registers, mode: str, is_u85: bool) -> Iterator[str]:
    if mode == "LRELU":
        yield "the built-in leaky ReLU"
    if is_u85 or ElementFormat.of("IFM", registers, is_u85).bits <= 16:
        return
    if registers.field("OFM_PRECISION", 8) and registers.field("OFM_SCALE", 0, 32) != 1:
        yield "a multiplier in OFM_SCALE for 32-bit elementwise operands"
    if mode in ("ADD", "SUB") and (
        registers.field("IFM_PRECISION", 8, 2) or elementwise.u55_multipliers(registers) != (1, 1)
    ):
        yield "scales on the operands of a 32-bit sum"


def _of_pooling(registers: Registers, mode: str, is_u85: bool) -> Iterator[str]:
    continues = is_u85 and not accumulators.starts_afresh(registers)
    if mode == "AVERAGE" and continues:
        yield "an average that continues from earlier accumulators"
    if mode in ("ARGMAX_X", "ARGMAX_Y"):
        window, axis = Window.of(registers), int(mode == "ARGMAX_X")
        if window.size[1 - axis] != 1 or window.positions[axis] != 1 or window.is_padded or continues:
            yield "an ARGMAX over anything but one whole axis"
        if registers.field("OFM_SCALE", 32, 6) != pooling.ARGMAX_INDEX_SHIFT:
            yield "an ARGMAX that keeps the value beside the index"
