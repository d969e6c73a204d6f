"""Measures a build: its digests, its costs, what it delegated, and what is wrong with it before it runs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from torch.export import ExportedProgram
from torch.fx import Node

from etdrift.case import Target
from etdrift.checks.outputs.declared import check_declared_outputs
from etdrift.compare.measurements import Built, Share, StageDigest
from etdrift.pte.kernels import cpu_macs
from etdrift.pte.plan import check_plan
from etdrift.pte.program import Method
from etdrift.registry.backends import backend_of
from etdrift.results import OperatorRow
from etdrift.runners.base import Build
from etdrift.support.digests import digest, file_digest
from etdrift.vocabulary import BuildStage
from etdrift.worker.builder.memory_plan import tensor_rows
from etdrift.worker.graphs import (
    delegate_calls,
    is_quantization,
    kernel_nodes,
    op_name,
    qualified_op,
    structure_digest,
    user_inputs,
)

_LISTED_OPERATORS = 4
_LISTED_PARTITIONS = 40
_LISTED_SHARES = 5
_LISTED_BLOBS = 40


def partition_digest(graphs: Mapping[str, ExportedProgram]) -> StageDigest:
    """A digest of which operators went to which delegate, and of the order of partitions and tensors."""
    parts, descriptions = [], []
    for name in sorted(graphs):
        parts.append(structure_digest(graphs[name].graph))
        for call, lowered in delegate_calls(graphs[name].graph_module):
            parts.append(structure_digest(lowered.original_module.graph))
            # A partition names its inputs after what made them when it was cut out, which shows the order.
            parts += [node.name for node in user_inputs(lowered.original_module)]
            descriptions.append(_describe(call, lowered.original_module))
    hidden = len(descriptions) - _LISTED_PARTITIONS
    detail = "; ".join(descriptions[:_LISTED_PARTITIONS]) + (f"; and {hidden} more" if hidden > 0 else "")
    return StageDigest(BuildStage.PARTITION, digest(*parts), detail or None)


def _describe(call: Node, partition: ExportedProgram) -> str:
    ops = [op_name(node) for node in kernel_nodes(partition.graph_module) if not is_quantization(node)]
    listed = ", ".join(ops[:_LISTED_OPERATORS])
    more = f", … {len(ops)} in all" if ops[_LISTED_OPERATORS:] else ""
    inputs = ", ".join(node.name for node in user_inputs(partition)[:_LISTED_OPERATORS])
    return f"{call.all_input_nodes[0].target} [{listed}{more}] of ({inputs})"


def measure_build(
    build: Build,
    target: Target,
    earlier: Sequence[StageDigest],
    weights: Sequence[Share],
    wrapper_prefix: str,
) -> Built:
    compilations = build.compilations
    methods = list(build.program.methods.values())
    operators = _operators(build)
    graph_cpu_ops = sum(len(kernel_nodes(graph.graph_module)) for graph in build.graphs.values())
    planned = sum(method.planned_bytes for method in methods)
    partitions = sum(len(method.delegates) for method in methods)
    # Delegates other than Ethos-U allocate their working memory as they run, where it cannot be seen.
    knows_memory = len(compilations) >= partitions
    scratch = max((compilation.sram_bytes for compilation in compilations), default=0)
    constants = sum(each.flash_bytes for each in compilations if each.constants_in_sram)
    npu_layers = tuple(layer for compilation in compilations for layer in compilation.layers)
    on_npu = bool(compilations) or (bool(backend_of(target).npu_compiler) and knows_memory)
    memory = [
        row
        for method in (methods if knows_memory else ())
        for row in tensor_rows(method, build.writers.get(method.name, {}), wrapper_prefix)
    ]
    at_peak: Counter[str] = Counter()
    for row in memory:
        at_peak[f"{row.layer} in the planned arenas"] += row.bytes if row.at_peak else 0
    sram_shares = [
        *(Share(*each) for each in at_peak.items()),
        Share("gaps in the planned arenas", planned - at_peak.total()),
        Share("the NPU's weights and commands", constants),
    ]
    if scratch:
        sram_shares.append(Share("the NPU's scratch area", scratch))
        sram_shares += [
            Share(f"scratch at {row.layer} ({row.op})", row.sram_bytes or 0) for row in npu_layers
        ]
    return Built(
        stages=(*earlier, *_stage_digests(build, methods)),
        pte_bytes=build.path.stat().st_size,
        planned_bytes=planned,
        partitions=partitions,
        operators=operators,
        delegated_ops=sum(row.delegated for row in operators) if build.graphs else None,
        plan_faults=tuple((str(fault.code), fault.message) for fault in check_plan(build.program)),
        misdeclared_outputs=tuple(misdeclared_outputs(build)),
        sram_bytes=planned + scratch + constants if knows_memory else None,
        sram_constant_bytes=constants if knows_memory else None,
        flash_bytes=sum(compilation.flash_bytes for compilation in compilations) if on_npu else None,
        npu_cycles_estimated=sum(compilation.cycles for compilation in compilations) if on_npu else None,
        npu_layers=npu_layers,
        npu_modes=tuple(dict.fromkeys(mode for compilation in compilations for mode in compilation.modes())),
        memory=tuple(memory),
        passes=build.passes,
        graph_cpu_ops=graph_cpu_ops if build.graphs else sum(row.cpu for row in operators),
        cpu_macs=cpu_macs(build.program),
        compiler_errors=tuple(error for compilation in compilations for error in compilation.errors),
        byte_shares=_largest(weights),
        sram_shares=_largest(sram_shares),
        dynamic=any(spec and spec.dynamic for method in methods for spec in method.inputs),
    )


def misdeclared_outputs(build: Build) -> Iterator[str]:
    for graph in build.graphs.values():
        for index, (_, lowered) in enumerate(delegate_calls(graph.graph_module)):
            if mapping := check_declared_outputs(lowered, build.tosa.get(bytes(lowered.processed_bytes))):
                yield f"partition {index} ({lowered.backend_id}): {mapping}"


def _operators(build: Build) -> tuple[OperatorRow, ...]:
    """Counts CPU calls in the file, since emitting drops views and fuses, and the others in the graphs."""
    cpu: Counter[str] = Counter()
    for method in build.program.methods.values():
        for name, count in method.kernel_calls.items():
            if not name.startswith("executorch_prim::"):
                cpu[name.partition(".")[0]] += count
    delegated: Counter[str] = Counter()
    for graph in build.graphs.values():
        for _, lowered in delegate_calls(graph.graph_module):
            delegated.update(map(qualified_op, kernel_nodes(lowered.original_module.graph_module)))
    return tuple(OperatorRow(op, delegated[op], cpu[op]) for op in sorted({*delegated, *cpu}))


def _stage_digests(build: Build, methods: Sequence[Method]) -> Iterator[StageDigest]:
    if build.graphs:
        yield partition_digest(build.graphs)
    delegates = [delegate for method in methods for delegate in method.delegates]
    blobs = [digest(delegate.blob) for delegate in delegates]
    listed = zip(delegates[:_LISTED_BLOBS], blobs, strict=False)
    detail = "; ".join(f"{each.backend} {len(each.blob)} bytes {blob[:8]}" for each, blob in listed)
    yield StageDigest(BuildStage.DELEGATES, digest(*blobs), detail or None)
    places = (
        f"{each.value} {each.arena} {each.offset} {each.spec}"
        for method in methods
        for each in method.planned
    )
    arenas = "; ".join(f"{method.name}: arenas of {list(method.arenas.values())} bytes" for method in methods)
    yield StageDigest(BuildStage.MEMORY_PLAN, digest(arenas, *places), arenas)
    yield StageDigest(BuildStage.PROGRAM, file_digest(build.path), f"{build.path.stat().st_size} bytes")


def _largest(shares: Sequence[Share]) -> tuple[Share, ...]:
    return tuple(sorted(shares, key=lambda share: -share.amount)[:_LISTED_SHARES])
