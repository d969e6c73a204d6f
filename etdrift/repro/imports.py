"""The imports of a reproducer, which follow from the names that it uses."""

import ast
import sys
from collections import defaultdict
from collections.abc import Sequence

_ARM = "executorch.backends.arm"
_XNNPACK = "executorch.backends.xnnpack"
_MODULES = (
    *("copy", "faulthandler", "gc", "hashlib", "importlib", "math", "os", "random", "subprocess", "sys"),
    *("tempfile", "torch", "tosa_reference_model"),
)
_NAMES = {
    "pathlib": "Path",
    "torch.export": "Dim",
    "torch.utils._pytree": "tree_flatten tree_leaves tree_unflatten",
    "torchao.quantization": "Int8DynamicActivationIntxWeightConfig IntxWeightOnlyConfig PerAxis PerGroup "
    "quantize_",
    "torchao.quantization.pt2e": "quantize_pt2e",
    "torchao.quantization.pt2e.quantize_pt2e": "convert_pt2e prepare_pt2e",
    "executorch.exir": "EdgeCompileConfig EdgeProgramManager ExecutorchBackendConfig "
    "to_edge_transform_and_lower",
    "executorch.exir.memory_planning": "Verifier",
    "executorch.exir.passes.init_mutable_pass": "InitializedMutableBufferPass",
    "executorch.exir.tensor": "TensorSpec",
    "executorch.extension.pybindings": "portable_lib",
    f"{_XNNPACK}.partition.config.xnnpack_config": "ConfigPrecisionType",
    f"{_XNNPACK}.partition.xnnpack_partitioner": "XnnpackDynamicallyQuantizedPartitioner XnnpackPartitioner",
    f"{_XNNPACK}.quantizer.xnnpack_quantizer": "XNNPACKQuantizer",
    f"{_ARM}.ethosu": "EthosUCompileSpec EthosUPartitioner",
    f"{_ARM}.quantizer": "EthosUQuantizer TOSAQuantizer VgfQuantizer",
    f"{_ARM}.quantizer.arm_quantizer": "get_symmetric_a16w8_quantization_config",
    f"{_ARM}.tosa.compile_spec": "TosaCompileSpec",
    f"{_ARM}.tosa.partitioner": "TOSAPartitioner",
    f"{_ARM}.vgf": "VgfCompileSpec VgfPartitioner",
    "executorch.backends.cortex_m.passes.cortex_m_pass_manager": "CortexMPassManager",
    "executorch.backends.cortex_m.quantizer.quantizer": "CortexMQuantizer",
}
# Each backend has a function of this name.
_CONFIG = "get_symmetric_quantization_config"
_KERNELS = [
    "from executorch.runtime import Runtime",
    "import executorch.kernels.quantized  # after the runtime, or it fails silently",
]


def imports_for(script: str, given: Sequence[str]) -> str:
    """`given` are the import statements of the model."""
    used = {node.id for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Name)}
    names: defaultdict[str, list[str]] = defaultdict(list)
    for module, offered in _NAMES.items():
        names[module] += [name for name in offered.split() if name in used]
    if _CONFIG in used:
        on_xnnpack = "XNNPACKQuantizer" in used
        names[f"{_XNNPACK}.quantizer.xnnpack_quantizer" if on_xnnpack else f"{_ARM}.quantizer"].append(
            _CONFIG
        )
    lines = {*given, *(f"import {module}" for module in _MODULES if module in used)}
    lines |= {f"from {module} import {', '.join(found)}" for module, found in names.items() if found}
    if "ethos_u" in used:
        lines.add(f"from {_ARM}.ethosu import backend as ethos_u")
    groups: list[list[str]] = [[], [], []]
    for line in sorted(lines, key=lambda line: (line.startswith("from "), line)):
        package = line.split()[1].partition(".")[0]
        groups[0 if package in sys.stdlib_module_names else 1 if package in ("torch", "numpy") else 2].append(
            line
        )
    if used & {"Runtime", "lower"}:
        groups[2][:0] = _KERNELS
    return "\n\n".join("\n".join(group) for group in groups if group)
