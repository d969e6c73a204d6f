"""Configures the quantizer of any of Arm's backends: TOSA, Ethos-U and VGF."""

from typing import Any

from executorch.backends.arm.quantizer import get_symmetric_quantization_config
from executorch.backends.arm.quantizer.arm_quantizer import get_symmetric_a16w8_quantization_config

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
