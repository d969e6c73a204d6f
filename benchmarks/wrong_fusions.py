"""Transform passes that are each wrong only where two common operators meet."""

from collections.abc import Callable
from typing import Any

from executorch.exir.dialects._ops import ops
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult

aten = ops.edge.aten
Pass = Callable[[GraphModule], PassResult]
PASSES: dict[str, Pass] = {}


def where(producer: Any, consumer: Any) -> Callable[[Callable[[Node, Node], None]], Pass]:
    """Makes a pass of a function that edits a consumer, given the producer of its first operand."""

    def make(rewrite: Callable[[Node, Node], None]) -> Pass:
        def transform(graph_module: GraphModule) -> PassResult:
            for node in graph_module.graph.find_nodes(op="call_function", target=consumer):
                if getattr(first := node.all_input_nodes[0], "target", None) == producer:
                    rewrite(first, node)
            graph_module.graph.eliminate_dead_code()
            graph_module.recompile()
            return PassResult(graph_module, True)

        PASSES[rewrite.__name__] = transform
        return transform

    return make


@where(aten.permute_copy.default, aten.permute_copy.default)
def permutations_composed_backwards(first: Node, second: Node) -> None:
    inner, outer = (list(each.args[1]) for each in (first, second))  # type: ignore[arg-type]
    second.args = (first.args[0], [outer[axis] for axis in inner])


@where(aten.convolution.default, aten.relu.default)
def relu_lost_after_convolution(convolution: Node, relu: Node) -> None:
    relu.replace_all_uses_with(convolution)


@where(aten.add.Tensor, aten.relu.default)
def relu_after_add_is_capped(add: Node, relu: Node) -> None:
    relu.target, relu.args = aten.hardtanh.default, (add, 0.0, 1.5)


@where(aten.linear.default, aten.gelu.default)
def other_gelu_after_linear(_: Node, gelu: Node) -> None:
    gelu.kwargs = {"approximate": "none" if gelu.kwargs.get("approximate") == "tanh" else "tanh"}


@where(aten.convolution.default, aten._native_batch_norm_legit_no_training.default)
def epsilon_of_a_folded_norm(_: Node, norm: Node) -> None:
    norm.args = (*norm.args[:-1], 1e-3)


@where(aten.sigmoid.default, aten.mul.Tensor)
def sigmoid_lost_before_product(sigmoid: Node, product: Node) -> None:
    if sigmoid.args[0] not in product.args:  # which is a SiLU
        product.replace_input_with(sigmoid, sigmoid.all_input_nodes[0])


@where(aten.permute_copy.default, aten._softmax.default)
def softmax_keeps_the_old_axis(permute: Node, softmax: Node) -> None:
    softmax.update_arg(1, permute.args[1][softmax.args[1]])  # type: ignore[index]


@where(aten.mul.Tensor, aten.add.Tensor)
def multiply_add_subtracts(_: Node, add: Node) -> None:
    add.target = aten.sub.Tensor


@where(aten.relu.default, aten.mean.dim)
def mean_taken_before_relu(relu: Node, mean: Node) -> None:
    mean.replace_input_with(relu, relu.all_input_nodes[0])


@where(aten.cat.default, aten.linear.default)
def inputs_of_cat_exchanged(cat: Node, _: Node) -> None:
    cat.update_arg(0, list(cat.args[0])[::-1])  # type: ignore[arg-type]
