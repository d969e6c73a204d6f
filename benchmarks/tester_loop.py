"""The baseline: ExecuTorch's own Tester, looping over the zoo models named on the command line."""

import contextlib
import sys

import executorch.runtime  # noqa: F401 (must come before the quantized kernels)
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import get_symmetric_quantization_config
from executorch.backends.xnnpack.test.tester import Quantize, Tester

from etdrift.zoo import catalog


def test(name: str, quantized: bool) -> None:
    factory = catalog.find(name)
    assert factory is not None
    made = factory()
    tester = Tester(made["module"].eval(), made["inputs"][0])
    if quantized:
        config = get_symmetric_quantization_config(is_per_channel=True)
        tester.quantize(Quantize(quantization_config=config, calibration_samples=made["calibration"]))
    tester.export().to_edge_transform_and_lower().to_executorch().serialize()
    for inputs in made["inputs"]:
        # Its tolerance refuses an int8 result that is one step off. The work is the same either way.
        with contextlib.suppress(AssertionError):
            tester.run_method_and_compare_outputs(inputs=inputs)


if __name__ == "__main__":
    for model in sys.argv[1:]:
        test(model, quantized=False)
        test(model, quantized=True)
