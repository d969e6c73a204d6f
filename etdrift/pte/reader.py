"""Reads a .pte file. Field numbers are those of ExecuTorch's program.fbs, which only ever gains fields."""

import mmap
import stat
from collections import Counter
from pathlib import Path

from etdrift.errors import UserError
from etdrift.pte.flatbuffer import CorruptProgramError, Table
from etdrift.pte.instructions import Action, Instruction, Listing, Place, Tensor
from etdrift.pte.lifetimes import planned_tensors
from etdrift.pte.program import Delegate, KernelCall, Method, Program, TensorSpec
from etdrift.pte.storage import Storage, pick

__all__ = ["DTYPES", "CorruptProgramError", "parse_program", "read_listing", "read_program"]

# Names and sizes, by ScalarType.
DTYPES = {
    0: ("uint8", 1), 1: ("int8", 1), 2: ("int16", 2), 3: ("int32", 4), 4: ("int64", 8),
    5: ("float16", 2), 6: ("float32", 4), 7: ("float64", 8),
    8: ("complex32", 4), 9: ("complex64", 8), 10: ("complex128", 16), 11: ("bool", 1),
    12: ("qint8", 1), 13: ("quint8", 1), 14: ("qint32", 4), 15: ("bfloat16", 2),
    16: ("quint4x2", 1), 17: ("quint2x4", 1), 22: ("bits16", 2),
    23: ("float8_e5m2", 1), 24: ("float8_e4m3fn", 1), 25: ("float8_e5m2fnuz", 1), 26: ("float8_e4m3fnuz", 1),
    27: ("uint16", 2), 28: ("uint32", 4), 29: ("uint64", 8),
}  # fmt: skip
# Members of the unions KernelTypes and InstructionArguments.
_TENSOR, _INT_LIST, _TENSOR_LIST, _OPTIONAL_TENSOR_LIST = 5, 7, 10, 11
_KERNEL, _DELEGATE, _MOVE, _JUMP, _FREE = 1, 2, 3, 4, 5
# The runtime's own limit is 16.
_MAX_RANK = 64


def read_program(path: Path) -> Program:
    """Maps the file, so it must not be rewritten in place while the delegates' blobs are in use."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UserError(f"{path} is not a file; name a .pte program")
        with path.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if status.st_size else b""
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    try:
        return parse_program(memoryview(data))
    except CorruptProgramError as error:
        raise CorruptProgramError(f"{path} is not a valid program: {error}") from None


def parse_program(data: bytes | memoryview) -> Program:
    storage = Storage(memoryview(data))
    methods = {}
    for table in storage.root.children(1):
        name = table.text(0)
        if not name or name in methods:
            raise CorruptProgramError(f"two methods are named {name}" if name else "a method has no name")
        try:
            methods[name] = _MethodReader(storage, table).read()
        except CorruptProgramError as error:
            raise CorruptProgramError(f"in method {name}, {error}") from None
    if not methods:
        raise CorruptProgramError("it has no method")
    return Program(methods, storage.constant_bytes, storage.named_data_bytes)


def listing_of(data: bytes | memoryview, method: str) -> tuple[Method, Listing]:
    storage = Storage(memoryview(data))
    return read_listing(storage, next(each for each in storage.root.children(1) if each.text(0) == method))


def read_listing(storage: Storage, plan: Table) -> tuple[Method, Listing]:
    reader = _MethodReader(storage, plan)
    return reader.read(), reader.listing


class _MethodReader:
    def __init__(self, storage: Storage, plan: Table) -> None:
        self._storage = storage
        self._plan = plan
        self._values = plan.children(2)
        self._operators = [".".join(filter(None, (op.text(0), op.text(1)))) for op in plan.children(6)]
        self._delegates = [self._delegate(index, table) for index, table in enumerate(plan.children(7))]
        self._called: list[Delegate] = []
        self.listing = Listing(
            inputs=self._indices(plan.numbers(3, "i"), "an input"),
            outputs=self._indices(plan.numbers(4, "i"), "an output"),
        )

    def read(self) -> Method:
        listing = self.listing
        for index, value in enumerate(self._values):
            self._read_value(index, value)
        chains = self._plan.children(5)
        if not chains:
            raise CorruptProgramError("the list of instructions is missing")
        for chain in chains:
            start, tables = len(listing.instructions), chain.children(2)
            for table in tables:
                listing.instructions.append(self._instruction(table, start, len(tables)))
        arenas = dict(list(enumerate(self._plan.numbers(8, "q")))[1:])  # entry 0 is reserved
        if any(size < 0 for size in arenas.values()):
            raise CorruptProgramError("an arena has a negative size")
        kernels = _kernels(listing)
        specs = {index: tensor.spec for index, tensor in listing.tensors.items()}
        return Method(
            name=self._plan.text(0),
            inputs=tuple(map(specs.get, listing.inputs)),
            outputs=tuple(map(specs.get, listing.outputs)),
            arenas=arenas,
            planned=planned_tensors(listing, self._plan.buffer.spend),
            kernel_calls=dict(Counter(kernel.name for kernel in kernels)),
            delegates=tuple(self._called),
            kernels=kernels,
        )

    def _indices(self, indices: tuple[int, ...], user: str) -> tuple[int, ...]:
        for index in indices:
            pick(self._values, index, user, "value")
        return indices

    def _delegate(self, index: int, table: Table) -> Delegate:
        user = f"delegate {index}"
        return Delegate(table.text(0), self._storage.blob(_present(table.child(1), user), user))

    def _read_value(self, index: int, value: Table) -> None:
        kind, user = value.number(0, "B"), f"value {index}"
        if not 1 <= kind <= _OPTIONAL_TENSOR_LIST:
            raise CorruptProgramError(f"{user} is of the unknown kind {kind}")
        body = _present(value.child(1), user)
        if kind == _TENSOR:
            self.listing.tensors[index] = self._tensor(body, user)
        elif kind == _INT_LIST:
            self._indices(body.numbers(0, "q"), user)
        elif kind in (_TENSOR_LIST, _OPTIONAL_TENSOR_LIST):
            members = tuple(item for item in body.numbers(0, "i") if kind == _TENSOR_LIST or item != -1)
            self.listing.lists[index] = self._indices(members, user)

    def _tensor(self, table: Table, user: str) -> Tensor:
        spec = _spec(table, user)
        allocation, extra, data = table.child(6), table.child(9), table.number(5, "I")
        external = extra is not None and extra.number(2, "b") != 0
        if data and not external:
            if allocation is None:
                self._storage.require_constant(data, spec.nbytes, user)
            else:
                buffers = extra.number(0, "Q") if extra else 0
                self._storage.require_initial_value(buffers, data, spec.nbytes, user)
        place = _place(allocation) if allocation else None
        return Tensor(spec, place, stored=bool(data) or external, name=extra.text(1) if extra else "")

    def _instruction(self, table: Table, chain_start: int, chain_length: int) -> Instruction:
        user = f"instruction {len(self.listing.instructions)}"
        kind, body = table.number(0, "B"), _present(table.child(1), user)
        first = body.number(0, "i")
        if kind == _KERNEL:
            name = pick(self._operators, first, user, "operator")
            return Instruction(Action.KERNEL, name, self._arguments(body, user))
        if kind == _DELEGATE:
            self._called.append(pick(self._delegates, first, user, "delegate"))
            scratch = tuple((_place(_present(s.child(0), user)), s.number(1, "Q")) for s in body.children(2))
            backend = self._called[-1].backend
            return Instruction(Action.DELEGATE, backend, self._arguments(body, user), scratch=scratch)
        if kind == _MOVE:
            return Instruction(Action.MOVE, args=self._indices((first, body.number(1, "i")), user))
        if kind == _JUMP:
            destination = body.number(1, "i")
            if not 0 <= destination <= chain_length:
                raise CorruptProgramError(f"{user} jumps to instruction {destination} of {chain_length}")
            condition = self._indices((first,), user)
            return Instruction(Action.JUMP, args=condition, destination=chain_start + destination)
        if kind == _FREE:
            return Instruction(Action.FREE, args=self._indices((first,), user))
        raise CorruptProgramError(f"{user} is of the unknown kind {kind}")

    def _arguments(self, call: Table, user: str) -> tuple[int, ...]:
        args = self._indices(call.numbers(1, "i"), user)
        call.buffer.spend(sum(len(self.listing.lists.get(arg, ())) for arg in args))
        return args


def _present(table: Table | None, user: str) -> Table:
    if table is None:
        raise CorruptProgramError(f"{user} has no content")
    return table


def _place(allocation: Table) -> Place:
    return Place(allocation.number(0, "I"), allocation.number(1, "I") | allocation.number(2, "I") << 32)


def _spec(tensor: Table, user: str) -> TensorSpec:
    code, sizes, dim_order = tensor.number(0, "b"), tensor.numbers(2, "i"), tensor.numbers(3, "B")
    if code not in DTYPES:
        raise CorruptProgramError(f"{user} has the unknown dtype {code}")
    if len(sizes) > _MAX_RANK:
        raise CorruptProgramError(f"{user} has {len(sizes):,} dimensions")
    if any(size < 0 for size in sizes):
        raise CorruptProgramError(f"{user} has the impossible shape {sizes}")
    if sorted(dim_order) != list(range(len(sizes))):
        raise CorruptProgramError(f"{user} has a dim order that does not fit its shape {sizes}")
    return TensorSpec(*DTYPES[code], sizes, dim_order, dynamic=tensor.number(8, "b") != 0)


def _kernels(listing: Listing) -> tuple[KernelCall, ...]:
    outputs = {value: position for position, value in enumerate(listing.outputs)}
    calls = []
    for index, instruction in enumerate(listing.instructions):
        if instruction.action is Action.KERNEL:
            operands, results = listing.operands_and_results(instruction)
            calls.append(
                KernelCall(
                    index,
                    instruction.name,
                    operands=tuple(listing.tensors[value].spec for value in operands),
                    results=tuple(listing.tensors[value].spec for value in results),
                    output=outputs.get(results[0]) if results else None,
                )
            )
    return tuple(calls)
