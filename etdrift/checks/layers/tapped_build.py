"""A build that also returns some taps, and works out which returned tensor belongs to which tap."""

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind, OutputSpec, TensorArgument
from torch.fx import Node

from etdrift.checks.layers.kept_builds import Lowering, kept_build, shared_build
from etdrift.checks.layers.selection import Tap
from etdrift.compare.limits import MEANINGFUL_SQNR_DB, Score
from etdrift.compare.pairing import find_misplaced, put_back
from etdrift.compare.wording import output_label
from etdrift.errors import OutputsChangedError
from etdrift.pte.board import Board
from etdrift.registry.runners import Capability
from etdrift.runners.base import Build
from etdrift.runners.graph import LOWERED_GRAPH
from etdrift.support.digests import digest
from etdrift.worker import compat
from etdrift.worker.builder.build_facts import misdeclared_outputs
from etdrift.worker.builder.lowering import lower
from etdrift.worker.comparison import compare, real_values
from etdrift.worker.execution import Executable, SampleRunner
from etdrift.worker.graphs import all_outputs, random_outputs
from etdrift.worker.models.exported_method import ExportedMethod
from etdrift.worker.reference.interpreter import Interpreter, Values
from etdrift.worker.session import Session
from etdrift.worker.tensors import values_digest

# What the runtime returned for each tap of one sample: once, or once for each real output that it is.
Returned = Mapping[Node, Sequence[Any]]


class TappedBuild:
    def __init__(
        self, session: Session, method: ExportedMethod, taps: Sequence[Tap], plain: Executable
    ) -> None:
        """`method` has the functional program that the taps were chosen in."""
        self._method, self._taps = method, taps
        self._added = [tap for tap in taps if not tap.outputs]
        self._holds: dict[int, int] = {}
        self._executable, self.order_in_doubt = plain, False
        if not self._added:
            return
        # A user's lowering may name each method, so it gets them all.
        others = {each.name: each.program for each in session.methods if session.case.target.lower}

        def lowered(path: Path) -> tuple[Build, bool]:
            """The build, and whether the order of its outputs is in doubt."""
            programs = {**others, method.name: _returning(method.program, self._added)}
            build = lower(programs, session.case, session.backend, path, tapped=True)
            return build, any(misdeclared_outputs(build))

        self._lower = partial(lowered, plain.folder / "tapped.pte")
        name = digest(method.name, *(tap.returned.name for tap in self._added))
        lowering: Lowering = lowered
        if session.kept_builds and not plain.runner.has(Capability.WALKS_GRAPH):
            board = Board.of_target(session.case.target.options)
            lowering = partial(kept_build, lowered, session.kept_builds, name, board)
            name += "-kept"  # a core that needs a fresh build must not get this one
        if session.shared_folder and plain.runner.has(Capability.THREADS):  # it needs no more than the file
            build, self.order_in_doubt = shared_build(lowering, session.shared_folder / f"tapped-{name}.pte")
        else:
            build, self.order_in_doubt = lowering(plain.folder / "tapped.pte")
        self._executable = replace(plain, build=build)

    def run(self, plain_outputs: Sequence[Mapping[int, Any]]) -> Iterator[Returned]:
        random = random_outputs(self._method.program)
        for values, plain in zip(self._feed(self._executable), plain_outputs, strict=True):
            placed = put_back(values, self._holds)
            for index, value in plain.items():
                if index not in random and values_digest([placed[index]]) != values_digest([value]):
                    name = self._method.output_names[index]
                    raise OutputsChangedError(f"tapping them changed {output_label(name, self._method.name)}")
            yield self._by_tap(placed, plain.keys())

    def is_faithful(self, plain_outputs: Sequence[Mapping[int, Any]]) -> bool:
        """Whether it gives the plain build's outputs."""
        try:
            deque(self.run(plain_outputs), maxlen=0)
        except OutputsChangedError:
            return not self._holds and self.restore_order() and self.is_faithful(plain_outputs)
        return True

    def run_in_torch(self) -> Iterator[Returned]:
        build = self._executable.build if self._executable.build.graphs else self._lower()[0]
        for values in self._feed(replace(self._executable, runner=LOWERED_GRAPH, build=build)):
            yield self._by_tap(dict(enumerate(values)), range(len(self._method.output_names)))

    def restore_order(self) -> bool:
        """Taps are outputs, and a backend may permute outputs. True if it did, and they are now put back."""
        method = self._method
        kept: dict[Node, Any] = dict.fromkeys(tap.node for tap in self._added)

        def keep(node: Node, value: Any, _: Values) -> Any:
            if node in kept:
                kept[node] = value
            return value

        outputs = Interpreter(method.program).run(method.inputs(method.source.samples[0]), keep)
        expected = [*outputs, *kept.values()]
        per_output = [None] * len(method.output_names) + [tap.qparams for tap in self._added]
        dequantized = {at for at, tap in enumerate(self._added, len(method.output_names)) if tap.write}
        actual = next(self._feed(self._executable))

        def fit(held: int, wanted: int) -> Score:
            got, reference, qparams = actual[held], expected[wanted], per_output[wanted]
            if qparams and (getattr(got, "dtype", None) == qparams.dtype or wanted in dequantized):
                got, reference = real_values(got, qparams), qparams.dequantize(reference)
            # Fail each value in its own place, so that `find_misplaced` tries it in all the others.
            limit = float("inf") if held == wanted else MEANINGFUL_SQNR_DB
            return compare("", got, reference, lambda found: Score(found.sqnr_db(), limit), False).score

        holds = find_misplaced(len(expected), fit)
        # A layer that wrongly passes its input on looks like a duplicate, and must not be explained away.
        if not holds or sorted(holds) != sorted(holds.values()):
            return False
        self._holds, self.order_in_doubt = holds, False
        return True

    def _by_tap(self, placed: Mapping[int, Any], outputs: Collection[int]) -> Returned:
        carried = {
            tap.node: [placed[index] for index in tap.outputs if index in outputs] for tap in self._taps
        }
        first = len(self._method.output_names)
        return carried | {tap.node: [placed[index]] for index, tap in enumerate(self._added, first)}

    def _feed(self, executable: Executable) -> Iterator[list[Any]]:
        count = len(self._method.output_names) + len(self._added)
        return SampleRunner(executable, self._method, count).feed(self._method.source.samples)


def _returning(program: ExportedProgram, taps: Sequence[Tap]) -> ExportedProgram:
    tapped = compat.copy_program(program)
    nodes = {node.name: node for node in tapped.graph.nodes}
    output = tapped.graph.output_node()
    output.args = ((*all_outputs(tapped), *(nodes[tap.returned.name] for tap in taps)),)
    output.meta.pop("val", None)
    tapped.graph_signature.output_specs += [
        OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(tap.returned.name), None) for tap in taps
    ]
    compat.declare_flat_outputs(tapped)
    return tapped
