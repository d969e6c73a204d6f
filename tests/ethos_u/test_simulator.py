import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import etdrift
from etdrift.ethos_u import Simulator, weights
from etdrift.ethos_u.errors import StreamFault
from tests.ethos_u.programs import assert_exact, compiled, network, one_convolution, one_sum, reference
from tests.ethos_u.streams import Stream


def test_later_runs_decode_no_weights(monkeypatch):
    simulator = Simulator(compiled(network))
    assert_exact(simulator, network)
    monkeypatch.delattr(weights, "decode_standard")
    assert_exact(simulator, network, seed=1)
    assert_exact(simulator, network)


def test_tensors_are_described_and_returned_in_six_dimensions():
    simulator = Simulator(compiled(one_sum))
    assert [(tensor.shape, tensor.item_bytes) for tensor in simulator.inputs] == [((1, 1, 1, 4, 5, 6), 4)] * 2
    [output] = simulator.run(reference(one_sum)[0])
    assert (output.shape, output.dtype) == ((1, 1, 1, 4, 5, 6), np.int32)


@pytest.mark.parametrize(
    "convert", [np.ndarray.tobytes, np.ravel, np.asfortranarray, lambda x: x.astype(">i4")]
)
def test_an_input_is_read_in_c_order_whatever_holds_it(convert):
    inputs, [expected] = reference(one_sum)
    [output] = Simulator(compiled(one_sum)).run([convert(value) for value in inputs])
    np.testing.assert_array_equal(output.ravel(), expected.ravel())


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "takes 1 inputs, and was given 0"),
        ([bytes(239)], "input 0 has 239 bytes, and the program takes 240"),
        ([np.zeros(60, np.float32)], "input 0 is float32, and the program takes 8-bit integers"),
        ([np.zeros(120, np.int16)], "input 0 is int16"),
    ],
)
def test_wrong_inputs_are_the_callers_error(inputs, message):
    with pytest.raises(ValueError, match=message):
        Simulator(compiled(one_convolution)).run(inputs)


def test_a_fault_can_cross_to_another_process():
    with pytest.raises(StreamFault) as raised:
        Simulator(Stream(compiled(one_convolution)).insert("OP_CONV", OFM_BASE0=1 << 20).blob()).check()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), vars(copy)) == (str(raised.value), vars(raised.value))


def test_the_package_needs_numpy_alone():
    script = (
        "import sys, numpy; before = set(sys.modules); import etdrift.ethos_u;"
        "print(*{'.'.join(name.split('.')[:2]) for name in set(sys.modules) - before})"
    )
    root = Path(etdrift.__file__).parents[1]
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()
    others = {name for name in imported if name.split(".")[0] not in {*sys.stdlib_module_names, "numpy"}}
    assert others == {"etdrift", "etdrift.ethos_u"}
