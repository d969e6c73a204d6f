"""What a pass, a recipe or a lowering is given."""

import pytest
import torch
from torch import nn

from etdrift.case import Tolerances
from etdrift.worker import compat
from etdrift.worker.builder.exporting import export_source
from etdrift.worker.builder.quantizing import with_recipe
from etdrift.worker.models.exported_method import EagerMethod
from etdrift.worker.models.model import Sample
from etdrift.worker.reference.interpreter import Interpreter
from tests.cases import recipes


class Stored(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.column = nn.Parameter(torch.randn(4, 3)[:, 1])
        self.register_buffer("offset", torch.randn(4), persistent=False)
        self.constant = torch.randn(4)

    def forward(self, x):
        hidden = self.second(self.first(x)) * self.column + self.offset + self.constant
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (hidden,))


def test_ruining_a_copy_leaves_the_reference_as_it_was():
    sample = torch.rand(2, 4)
    program = torch.export.export(Stored(), (sample.clone(),))
    (before,) = Interpreter(program).run([sample])
    copy = compat.independent_copies({"forward": program})["forward"]
    assert copy.state_dict["first.weight"].data_ptr() == copy.state_dict["second.weight"].data_ptr()
    assert (copy.state_dict["column"].stride(), copy.state_dict["column"].storage_offset()) == ((3,), 1)
    for tensor in (*copy.state_dict.values(), *copy.constants.values(), *copy.example_inputs[0]):
        tensor.data.zero_()
    branch = copy.graph_module.true_graph_0
    branch.graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default)[0].target = torch.exp
    branch.recompile()
    assert torch.equal(Interpreter(program).run([sample])[0], before)
    assert torch.equal(program.example_inputs[0][0], sample)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(32, 32)

    def forward(self, x, unused=None, gain=None):
        return self.fc(x * gain)


def calls_then(recipe):
    def calling(module, calibration):
        results.append(module(*calibration[0]))
        return (
            recipe(module, calibration)
            if recipe is recipes.per_channel or isinstance(module, Gated)
            else module
        )

    results = calling.results = []
    return calling


@pytest.mark.parametrize("recipe", [recipes.per_channel, recipes.four_bit_weights])
def test_a_recipe_s_calibration_has_the_keywords_too(recipe):
    module, sample = Gated(), Sample((torch.randn(2, 32),), {"gain": torch.randn(32)})
    source = EagerMethod(
        "forward",
        (sample,),
        (sample,),
        module=module,
        float_module=None,
        sequence=False,
        fit=lambda value: value,
    )
    method, _ = export_source(source, None, Tolerances())
    calling = calls_then(recipe)
    with_recipe(method, calling, "recipe", [sample])
    wanted = module(*sample.args, **sample.kwargs)
    assert calling.results and all(torch.equal(each, wanted) for each in calling.results)
