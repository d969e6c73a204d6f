"""XNNPACK."""

from dataclasses import replace
from typing import Any

from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.partition.xnnpack_partitioner import (
    XnnpackDynamicallyQuantizedPartitioner,
    XnnpackPartitioner,
)
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from torch.export import ExportedProgram

from etdrift.backends.xnnpack.arithmetic import xnnpack_arithmetic
from etdrift.case import Quantization
from etdrift.errors import UserError
from etdrift.worker.builder.backend import Arithmetic, PortableBackend
from etdrift.worker.builder.precision import Precision


class XnnpackBackend(PortableBackend):
    def quantizer(self, options: Quantization, precision: Precision) -> Any:
        config = get_symmetric_quantization_config(
            is_per_channel=options.per_channel, is_dynamic=options.dynamic
        )
        quantizer = XNNPACKQuantizer().set_global(config)
        if precision.skip:
            quantizer.set_filter_function(lambda node: node not in precision.skip)
        return quantizer

    def partitioners(self) -> list[Any]:
        options = dict(self.target.partitioner)
        if names := options.get("config_precisions"):
            options["config_precisions"] = [
                _precision(name) for name in ([names] if isinstance(names, str) else names)
            ]
        # `export_llm` gives the quantized linear layers delegates of their own.
        first = [XnnpackDynamicallyQuantizedPartitioner()] if self.target.has_grouped_weights else []
        return [*first, XnnpackPartitioner(**options)]

    def arithmetic(self, program: ExportedProgram) -> Arithmetic:
        return replace(xnnpack_arithmetic(program.graph), half_sums=self._sums_in_float16)


def _precision(name: str) -> Any:
    known = ConfigPrecisionType.__members__
    if name.upper() not in known:
        raise UserError(f"the partitioner's config_precisions has {name!r}: use one of {', '.join(known)}")
    return known[name.upper()]
