"""Arm's backends: TOSA, and Ethos-U and VGF, which compile it further."""

from typing import Any

from executorch.backends.arm import quantizer as arm_quantizer
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer.arm_quantizer import get_symmetric_a16w8_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
from torch.export import ExportedProgram

from etdrift.backends.tosa.arithmetic import arm_arithmetic
from etdrift.case import Quantization
from etdrift.worker.builder.backend import Arithmetic, PortableBackend
from etdrift.worker.builder.precision import Precision


class TosaBackend(PortableBackend):
    # As in Arm's own compiler script: a bare-metal runner reads the program in place.
    delegate_segments = False
    quantizer_class: Any = arm_quantizer.TOSAQuantizer
    partitioner_class: Any = TOSAPartitioner

    def compile_spec(self) -> Any:
        return TosaCompileSpec(self.target.options["tosa_spec"])

    def quantizer(self, options: Quantization, precision: Precision) -> Any:
        wide = get_symmetric_a16w8_quantization_config(is_per_channel=options.per_channel)
        narrow = arm_quantizer.get_symmetric_quantization_config(is_per_channel=options.per_channel)
        quantizer = self.quantizer_class(self.compile_spec())
        quantizer.set_global(wide if options.activations == "int16" else narrow)
        for layers, config in ((precision.int16, wide), (precision.skip, None)):  # the later wins
            for path in layers.modules:
                quantizer.set_module_name(path, config)
            if layers.calls:
                quantizer.set_node_finder(config, layers)
        return quantizer

    def partitioners(self) -> list[Any]:
        return [self.partitioner_class(self.compile_spec(), **self.target.partitioner)]

    def arithmetic(self, program: ExportedProgram) -> Arithmetic:
        return arm_arithmetic(program.graph)


class EthosUBackend(TosaBackend):
    quantizer_class = arm_quantizer.EthosUQuantizer
    partitioner_class = EthosUPartitioner

    def compile_spec(self) -> Any:
        keys = self.target.options
        return EthosUCompileSpec(
            keys["accelerator"],
            system_config=keys["system_config"],
            memory_mode=keys["memory_mode"],
            extra_flags=list(keys["vela_flags"]),
            **({"config_ini": keys["vela_config"]} if keys["vela_config"] else {}),
        )


class VgfBackend(TosaBackend):
    quantizer_class = arm_quantizer.VgfQuantizer
    partitioner_class = VgfPartitioner

    def compile_spec(self) -> Any:
        return VgfCompileSpec(self.target.options["tosa_spec"])
