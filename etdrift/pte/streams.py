"""Checks the command streams of a program's Ethos-U delegates."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from etdrift.errors import NotSimulatedError, StreamError
from etdrift.ethos_u import Simulator
from etdrift.ethos_u.errors import DamagedStream, StreamFault, Unsupported
from etdrift.pte.program import Program

ETHOS_U = "EthosUBackend"
_LAYERS_LISTED = 6


@contextmanager
def stream_errors(partition: int, layers: Sequence[str] = ()) -> Iterator[None]:
    """Turns the simulator's errors into etdrift's, naming the partition and, if known, its layers."""
    listed = ", ".join(layers[:_LAYERS_LISTED]) + (", …" if layers[_LAYERS_LISTED:] else "")
    where = f"the command stream of partition {partition}" + (f" (layers {listed})" if layers else "")
    try:
        yield
    except Unsupported as error:
        raise NotSimulatedError(error.feature) from None
    except StreamFault as error:
        layer = layers[0] if len(layers) == 1 else None
        raise StreamError(f"in {where}, {error}", str(error.kind), error.is_bad_access, layer) from None
    except DamagedStream as error:
        raise StreamError(f"{where} is damaged: {error}", "damaged_stream") from None


def check_streams(program: Program) -> Iterator[StreamError | NotSimulatedError]:
    """Checks each stream's memory accesses and waits, which do not depend on the inputs' values."""
    checked: set[int] = set()  # calls may share a blob, which is then one object
    for method in program.methods.values():
        for partition, delegate in enumerate(method.delegates):
            if delegate.backend != ETHOS_U or id(delegate.blob) in checked:
                continue
            checked.add(id(delegate.blob))
            try:
                with stream_errors(partition):
                    Simulator(bytes(delegate.blob)).check()
            except (StreamError, NotSimulatedError) as error:
                yield error
