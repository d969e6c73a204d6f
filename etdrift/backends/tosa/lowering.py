"""Lowers to TOSA. Ethos-U and VGF configure their quantizers with these functions too."""

from typing import Any

from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.quantizer.arm_quantizer import get_symmetric_a16w8_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

from etdrift.worker.builder.precision import Precision


def quantization_config(target: dict[str, Any]) -> Any:
    options = target["quantization"]
    if options["activations"] == "int16":
        return get_symmetric_a16w8_quantization_config(is_per_channel=options["per_channel"])
    return get_symmetric_quantization_config(is_per_channel=options["per_channel"])


def set_precision(quantizer: Any, precision: Precision, target: dict[str, Any]) -> None:
    wide = get_symmetric_a16w8_quantization_config(is_per_channel=target["quantization"]["per_channel"])
    for layers, config in ((precision.int16, wide), (precision.skip, None)):  # the later wins
        for path in layers.modules:
            quantizer.set_module_name(path, config)
        if layers.calls:
            quantizer.set_node_finder(config, layers)


def compile_spec(target: dict[str, Any]) -> Any:
    return TosaCompileSpec(target["tosa_spec"])


def quantizer(target: dict[str, Any]) -> Any:
    return TOSAQuantizer(compile_spec(target)).set_global(quantization_config(target))


def to_edge(programs: dict[str, Any], passes: list[Any], target: dict[str, Any]) -> Any:
    partitioner = TOSAPartitioner(compile_spec(target), **target["partitioner"])
    config = EdgeCompileConfig(_check_ir_validity=target["check_ir_validity"])
    return to_edge_transform_and_lower(programs, passes or None, [partitioner], compile_config=config)
