"""Works out when each planned tensor is live, which a program does not record.

Nor does it record aliases. A static view has no instruction: it is a value that nothing writes, at the
place of an earlier one. Where the file allows two readings, the one that cannot raise a false alarm wins.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable

from etdrift.pte.kernels import may_work_in_place
from etdrift.pte.program import Action, ArenaOffset, Fill, Instruction, MethodBody, PlannedTensor, TensorSpec

BEFORE_START = -1
NO_VALUE = -1


class Occupancy:
    """Which tensor last wrote each byte of the arenas."""

    def __init__(self) -> None:
        self._arenas: defaultdict[int, list[PlannedTensor]] = defaultdict(list)  # sorted and disjoint

    def write(self, tensor: PlannedTensor) -> list[PlannedTensor]:
        """Returns the tensors that this overwrites, in whole or in part."""
        if not tensor.spec.nbytes:
            return []
        present = self._arenas[tensor.arena]
        low = bisect_left(present, tensor.offset + 1, key=lambda each: each.end)
        high = bisect_left(present, tensor.end, key=lambda each: each.offset)
        overwritten = present[low:high]
        present[low:high] = [tensor]
        return overwritten


def planned_tensors(body: MethodBody, spend: Callable[[int], None]) -> tuple[PlannedTensor, ...]:
    """The tensors in a method's arenas, with their live ranges. An alias only extends its base tensor's.

    `spend` counts the work, and raises when a damaged file would make it endless.
    """
    return tuple(_Tracer(body, spend).trace())


class _Tracer:
    def __init__(self, body: MethodBody, spend: Callable[[int], None]) -> None:
        self._body = body
        self._spend = spend
        self._lives: list[PlannedTensor] = []
        self._held: dict[int, list[PlannedTensor]] = {}  # by value: where its bytes may be, in each branch
        self._alike = defaultdict[tuple[ArenaOffset, str, int], list[PlannedTensor]](list)
        self._occupancy = Occupancy()
        self._overwritten: set[PlannedTensor] = set()
        self._accumulates: dict[PlannedTensor, bool] = {}  # each turn of a loop writes one slice of it
        self._outputs = {value: position for position, value in enumerate(body.outputs)}

    def trace(self) -> list[PlannedTensor]:
        body, end = self._body, len(self._body.instructions)
        for position, value in enumerate(body.inputs):
            if value in body.tensors:
                self._write(value, BEFORE_START, f"input {position}")
        last_input = max(body.inputs, default=NO_VALUE)
        for value, tensor in body.tensors.items():
            # Buffers are emitted before the inputs, and last from one call to the next.
            if value not in self._held and (tensor.stored or tensor.name or value < last_input):
                self._write(value, BEFORE_START, f"buffer {tensor.name}" if tensor.name else "a buffer")
                self._read(value, end)
        for index, instruction in enumerate(body.instructions):
            if instruction.action is Action.KERNEL:
                self._kernel(index, instruction)
            elif instruction.action is Action.DELEGATE:
                self._delegate(index, instruction)
            elif instruction.action is Action.MOVE:
                self._move(index, *instruction.args)
            else:
                for value in body.tensors_in(instruction.args):
                    self._read(value, index)
        for value in body.tensors_in(body.outputs):
            self._read(value, end)
        for index, instruction in enumerate(body.instructions):
            if instruction.action is Action.JUMP and instruction.destination <= index:
                self._span_loop(instruction.destination, index)
        return self._lives

    def _span_loop(self, start: int, end: int) -> None:
        """A tensor that a loop reads from outside stays live to the loop's end, since each turn reads it."""
        self._spend(len(self._lives) // 16)
        for life in self._lives:
            if self._accumulates.get(life) and start <= life.first <= end:
                life.first, life.last, self._accumulates[life] = start, max(life.last, end), False
            elif life.first < start <= life.last:
                life.last = max(life.last, end)

    def _kernel(self, index: int, kernel: Instruction) -> None:
        given = self._body.tensors_in(kernel.args[:-1])
        operands, results = self._body.operands_and_results(kernel)
        operator = kernel.name.partition(".")[0]
        origin = f"the result of {kernel.name} (instruction {index})"
        if operator == "executorch_prim::et_copy_index" and given:
            for life in self._write(given[0], index, f"the result of a loop (instruction {index})"):
                self._accumulates[life] = life.first == index
        elif operator == "aten::copy_" and given and given[0] not in self._held:
            self._write(given[0], index, origin)
        for value in operands:
            self._read(value, index, maybe_scratch=not operator.startswith("aten::"))
        if operator == "executorch_prim::et_view" or len(given) == len(operands):
            # Without out arguments a kernel allocates nothing: it returns its first argument.
            if operands and results and results[0] not in self._held:
                self._held[results[0]] = self._held[operands[0]]
            return
        for value in results:
            if operator.endswith("_nop"):  # Cadence plans the pieces of a cat or a slice inside the whole
                self._write(value, index, origin, Fill.INHERITED)
            elif operands and may_work_in_place(operator) and self._replaces(value, operands[0]):
                self._take_over(value, operands[0], index, origin)
            else:
                self._write(value, index, origin)

    def _delegate(self, index: int, call: Instruction) -> None:
        first_result = self._first_result(call.args)
        for value in self._body.tensors_in(call.args[:first_result]):
            self._read(value, index)
        for value in self._body.tensors_in(call.args[first_result:]):
            self._write(value, index, f"a result of {call.name} (instruction {index})")
        for place, size in call.scratch:
            origin = f"scratch of {call.name} (instruction {index})"
            spec = TensorSpec("uint8", 1, (size,), (0,))
            self._add(PlannedTensor(NO_VALUE, spec, *place, index, index, origin))

    def _first_result(self, args: tuple[int, ...]) -> int:
        """A delegate's results are its last arguments, emitted in a row; the file does not say how many.

        A result that reuses a dead tensor's bytes looks like a view of it. So an argument counts as a result
        only if it is the last, cannot be a view, or follows one that cannot.
        """
        first = position = len(args)
        while position and args[position - 1] not in self._held:
            position -= 1
            is_last = position == len(args) - 1
            if not is_last and args[position] != args[position + 1] - 1:
                break
            if is_last or self._cannot_be_view(args[position]):
                first = position
        return first

    def _move(self, index: int, source: int, target: int) -> None:
        """A branch's result is not copied: the target points at its bytes once the branches have joined."""
        if source not in self._body.tensors:
            return
        self._read(source, index)
        moved = [
            PlannedTensor(target, life.spec, *life.place, index, index, life.origin, Fill.INHERITED)
            for life in self._held[source]
        ]
        self._lives += moved
        self._held[target] = self._held.get(target, []) + moved
        self._spend(8 * len(self._held[target]))  # each costs as much as a table of the file
        for life in self._held[target]:
            if life.fill is Fill.INHERITED:
                life.first = life.last = index
        tensor = self._body.tensors.get(target)
        if tensor and tensor.place:  # its static views are planned at the target's own place
            unfilled = PlannedTensor(target, tensor.spec, *tensor.place, index, index, "", Fill.NEVER)
            self._overwritten.add(unfilled)
            self._remember(unfilled)

    def _read(self, value: int, index: int, maybe_scratch: bool = False) -> None:
        if value not in self._held:
            base = self._base(value)
            if base is None or (maybe_scratch and base in self._overwritten):
                self._write(value, index, f"an operand of instruction {index}", Fill.INHERITED)
            elif base.fill is Fill.NEVER:
                self._write(value, index, f"an operand of instruction {index}", Fill.NEVER)
            else:
                self._held[value] = self._held[base.value]
        self._spend(len(self._held[value]) // 16)
        for life in self._held[value]:
            life.last = max(life.last, index)

    def _write(self, value: int, index: int, origin: str, fill: Fill = Fill.WRITTEN) -> list[PlannedTensor]:
        if value in self._held:
            self._read(value, index)
            return self._held[value]
        tensor = self._body.tensors[value]
        self._held[value] = []
        if tensor.place is not None:
            if value in self._outputs:
                origin = f"output {self._outputs[value]}, {origin}"
            life = PlannedTensor(value, tensor.spec, *tensor.place, index, index, origin, fill)
            self._held[value] = [life]
            self._add(life)
            self._remember(life)
        return self._held[value]

    def _add(self, life: PlannedTensor) -> None:
        self._lives.append(life)
        self._overwritten.update(self._occupancy.write(life))

    def _remember(self, life: PlannedTensor) -> None:
        alike = self._alike[life.place, life.spec.dtype, life.spec.nbytes]
        alike.insert(bisect_left(alike, life.value, key=lambda other: other.value), life)

    def _base(self, value: int) -> PlannedTensor | None:
        """The last tensor of the same place and size that was emitted before this one."""
        tensor = self._body.tensors.get(value)
        if tensor is None or tensor.place is None:
            return None
        alike = self._alike[tensor.place, tensor.spec.dtype, tensor.spec.nbytes]
        position = bisect_left(alike, value, key=lambda other: other.value)
        return alike[position - 1] if position else None

    def _replaces(self, result: int, operand: int) -> bool:
        """ExecuTorch's reinplace pass can plan a result over its first operand, or over a buffer."""
        tensor = self._body.tensors[result]
        return result not in self._held and any(
            (life.place, life.spec.nbytes) == (tensor.place, tensor.spec.nbytes)
            for life in self._held[operand]
        )

    def _take_over(self, result: int, operand: int, index: int, origin: str) -> None:
        lives = self._held[operand]
        if any(life.last > index for life in lives):  # a buffer, which is meant to change
            self._held[result] = lives
            return
        for life in lives:
            life.last = index - 1  # a later use of the operand still shows as an overlap
        self._write(result, index, origin)

    def _cannot_be_view(self, value: int) -> bool:
        """A tensor that is in no arena may always be a view, of an input that the caller holds."""
        tensor, base = self._body.tensors.get(value), self._base(value)
        return tensor is not None and tensor.place is not None and (base is None or base in self._overwritten)
