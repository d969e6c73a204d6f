"""Checks the command streams of a program's Ethos-U delegates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from etdrift.errors import BoardError, NotSimulatedError, StreamError
from etdrift.ethos_u import Simulator
from etdrift.ethos_u.blob import read_blob
from etdrift.ethos_u.errors import DamagedStream, Region, StreamFault, StreamPosition, Unsupported
from etdrift.pte.board import Board, require_plain_copies
from etdrift.pte.program import Action, Delegate, Program, TensorSpec

ETHOS_U = "EthosUBackend"
_LAYERS_LISTED = 6

Objection = BoardError | StreamError | NotSimulatedError


@contextmanager
def stream_errors(
    partition: int,
    layers_at: Callable[[StreamPosition | None], Sequence[str]] = lambda _: (),
    board: Board | None = None,
) -> Iterator[None]:
    """Turns the simulator's errors into etdrift's.

    `layers_at` gives the layers that an operation may belong to. `board` is what limits the fast scratch.
    """
    try:
        yield
    except Unsupported as error:
        raise NotSimulatedError(error.feature) from None
    except (StreamFault, DamagedStream) as error:
        layers = layers_at(error.place)
        listed = ", ".join(layers[:_LAYERS_LISTED]) + (", …" if layers[_LAYERS_LISTED:] else "")
        where = f"the command stream of partition {partition}"
        where += f" (one of the layers {listed})" if layers[1:] else ""
        layer = layers[0] if len(layers) == 1 else None
        if isinstance(error, DamagedStream):
            raise StreamError(f"{where} is damaged: {error}", "damaged_stream", layer=layer) from None
        message = f"in {where}, {error}"
        if board and error.is_bad_access and error.span and error.span.region == Region.FAST_SCRATCH:
            message += f": {board.describe('fast_scratch_bytes')}"
        raise StreamError(message, str(error.kind), error.is_bad_access, layer) from None


def board_faults(
    program: Program, board_of: Callable[[Delegate], Board], fast_scratch: Mapping[bytes, int]
) -> Iterator[Objection]:
    """What the blobs' headers alone show. `fast_scratch` is by blob, for those that were compiled here."""
    for partition, delegate, given in _calls(program):
        try:
            with stream_errors(partition):
                blob = read_blob(data := bytes(delegate.blob))
            yield from board_of(delegate).shortfalls(blob, fast_scratch.get(data, 0), partition)
            require_plain_copies(blob, given, partition)
        except (StreamError, NotSimulatedError) as error:
            yield error


def check_streams(program: Program, stated: Mapping[str, int | None] | None = None) -> Iterator[Objection]:
    """All that needs no inputs: the board, whose sizes may be `stated`, and the accesses and waits."""

    def board_of(delegate: Delegate) -> Board:
        return Board.of_delegate(delegate, stated or {})

    yield from board_faults(program, board_of, {})
    checked: set[int] = set()
    for partition, delegate, _ in _calls(program):
        if id(delegate.blob) in checked:
            continue
        checked.add(id(delegate.blob))
        board = board_of(delegate)
        try:
            with stream_errors(partition, board=board):
                Simulator(bytes(delegate.blob), board.size("fast_scratch_bytes")).check()
        except (StreamError, NotSimulatedError) as error:
            yield error


def _calls(program: Program) -> Iterator[tuple[int, Delegate, tuple[TensorSpec | None, ...]]]:
    """Each call of an Ethos-U delegate, with its number in its method and its tensors. None comes twice."""
    seen = set()  # calls may share a blob, which is then one object
    for method in program.methods.values():
        tensors = method.body.tensors
        calls = (each for each in method.body.instructions if each.action is Action.DELEGATE)
        for partition, (delegate, call) in enumerate(zip(method.delegates, calls, strict=True)):
            given = tuple(tensors[value].spec if value in tensors else None for value in call.args)
            if delegate.backend == ETHOS_U and (id(delegate.blob), given) not in seen:
                seen.add((id(delegate.blob), given))
                yield partition, delegate, given
