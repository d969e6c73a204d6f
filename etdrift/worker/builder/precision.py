"""Finds the layers that a target's `skip` and `int16` name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from torch.fx import GraphModule, Node

from etdrift.case import Quantization
from etdrift.errors import UserError
from etdrift.support.suggestions import suggestion_sentence
from etdrift.worker.graphs import layer_name, module_path
from etdrift.worker.models.exported_method import ExportedMethod

OWN_OPERATORS = ".forward"  # after a module's path, it leaves out the modules inside that one


@dataclass(frozen=True)
class Layers:
    modules: tuple[str, ...] = ()  # as the graph has their paths; each with all that is inside it
    calls: frozenset[str] = frozenset()  # by layer name: operators that a module calls itself
    wrapper_prefix: str = ""

    def __bool__(self) -> bool:
        return bool(self.modules or self.calls)

    def __contains__(self, node: Node) -> bool:
        path = f"{module_path(node)}."
        return path.startswith(tuple(f"{each}." for each in self.modules)) or self._is_call(node)

    def find_nodes(self, model: GraphModule) -> Iterator[Node]:
        """The calls, for Arm's quantizer, whose `NodeFinder` this is."""
        return filter(self._is_call, model.graph.nodes)

    def _is_call(self, node: Node) -> bool:
        return node.op == "call_function" and layer_name(node, self.wrapper_prefix) in self.calls


@dataclass(frozen=True)
class Precision:
    """A layer that is in both stays in float."""

    skip: Layers = Layers()
    int16: Layers = Layers()

    def __bool__(self) -> bool:
        return bool(self.skip or self.int16)


class LayerIndex:
    """A model's layers, by the names that findings and views give them."""

    def __init__(self, methods: Sequence[ExportedMethod], has_int16: bool) -> None:
        source, self._has_int16 = methods[0].source, has_int16
        self._multiplied = [path for method in methods for path in method.multiplied]
        self._prefix = source.wrapper_prefix.rstrip(".")
        nodes = [node for each in methods for node in each.exported.graph.nodes if node.op == "call_function"]
        paths = [name for name, _ in source.module.named_modules()]
        paths += [path for node in nodes for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
        self._paths = {
            path.removeprefix(f"{self._prefix}."): path for path in paths if path and path != self._prefix
        }
        layers = {layer_name(node, self._prefix) for node in nodes}
        self._calls = {name + OWN_OPERATORS if name in self._paths else name: name for name in layers}

    def precision(self, options: Quantization) -> Precision:
        """The layers that equalizing gave a multiplication get int16 where there is that, and else float."""
        skip, int16 = ([], self._multiplied) if self._has_int16 else (self._multiplied, [])
        return Precision(
            self._layers([*options.skip, *skip], "skip"), self._layers([*options.int16, *int16], "int16")
        )

    def _layers(self, patterns: Sequence[str], key: str) -> Layers:
        found = dict.fromkeys(name for pattern in patterns for name in self._matching(pattern, key))
        modules = tuple(self._paths[name] for name in found if name in self._paths)
        calls = frozenset(self._calls[name] for name in found if name in self._calls)
        return Layers(modules, calls, self._prefix)

    def _matching(self, pattern: str, key: str) -> list[str]:
        names = [*self._paths, *sorted(name for name in self._calls if not name.endswith(OWN_OPERATORS))]
        for spelling in (pattern, pattern.removeprefix(f"{self._prefix}.")):
            if spelling in names or spelling in self._calls:
                return [spelling]
            if found := [each for each in names if fnmatchcase(each, spelling)]:
                return found
        near = suggestion_sentence(pattern, names)
        raise UserError(f"`quantization.{key}` has {pattern!r}, which is no layer of this model.{near}")
