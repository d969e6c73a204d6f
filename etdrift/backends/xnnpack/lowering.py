"""XNNPACK's quantizer and partitioners."""

from typing import Any

from executorch.backends.xnnpack.partition import xnnpack_partitioner
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

from etdrift.errors import UserError
from etdrift.worker.builder.precision import Precision


def quantizer(target: dict[str, Any]) -> Any:
    options = target["quantization"]
    config = get_symmetric_quantization_config(
        is_per_channel=options["per_channel"], is_dynamic=options["dynamic"]
    )
    return XNNPACKQuantizer().set_global(config)


def set_precision(quantizer: Any, precision: Precision, target: dict[str, Any]) -> None:
    quantizer.set_filter_function(lambda node: node not in precision.skip)


def to_edge(programs: dict[str, Any], passes: list[Any], target: dict[str, Any]) -> Any:
    options = dict(target["partitioner"])
    if names := options.get("config_precisions"):
        names = [names] if isinstance(names, str) else names
        options["config_precisions"] = [ConfigPrecisionType[name.upper()] for name in names]
    partitioners = [xnnpack_partitioner.XnnpackPartitioner(**options)]
    if target["quantization"] and target["quantization"]["group_size"] is not None:
        # `export_llm` gives the quantized linear layers delegates of their own.
        partitioners.insert(0, xnnpack_partitioner.XnnpackDynamicallyQuantizedPartitioner())
    config = EdgeCompileConfig(_check_ir_validity=target["check_ir_validity"])
    return to_edge_transform_and_lower(programs, passes or None, partitioners, compile_config=config)


def validate(target: dict[str, Any]) -> None:
    known = ConfigPrecisionType.__members__
    names = target["partitioner"].get("config_precisions") or []
    for name in [names] if isinstance(names, str) else names:
        if name.upper() not in known:
            raise UserError(
                f"the partitioner's config_precisions has {name!r}: use one of {', '.join(known)}"
            )
