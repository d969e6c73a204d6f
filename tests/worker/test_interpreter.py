import torch

from etdrift.worker.graphs import functional
from etdrift.worker.reference.interpreter import Interpreter
from etdrift.zoo.rows import Block


def test_a_buffer_keeps_its_dtype_and_shape_whatever_is_copied_into_it():
    def delay(block, x):
        return (block.last - x, block.last.copy_(x))[0]

    model, samples = Block(delay, last=torch.zeros(2, 3)), torch.arange(6).reshape(2, 3).unbind()
    interpreter = Interpreter(functional(torch.export.export(model, samples[:1])))
    for sample in samples:
        torch.testing.assert_close(interpreter.run([sample])[0], model(sample))
