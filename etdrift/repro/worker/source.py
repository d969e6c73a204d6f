"""The user's code in a reproducer: copies of their files, and a function that makes the eager model.

That function is for failures that no exported graph can show.
"""

import ast
import importlib.util
import inspect
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from etdrift.case import Case, CodeRef
from etdrift.errors import EtdriftError
from etdrift.registry.sources import SOURCES
from etdrift.repro.drafts import GIVEN_PACKAGES, GRAPH_MODULE, OPTIONS, SCRIPT, UserCode
from etdrift.support.installed import is_installed
from etdrift.support.variables import resolved_options
from etdrift.worker.models.factories import call_factory
from etdrift.worker.models.loading import find_factory
from etdrift.worker.models.model import Model, ModelMethod
from etdrift.worker.models.user_code import resolve

_SEEDS = ["random.seed(0)", "numpy.random.seed(0)", "torch.manual_seed(0)"]


class UserFiles:
    """Copies the user's code into a reproducer, with the files of their own that it imports."""

    def __init__(self, case: Case, folder: Path) -> None:
        self.needs: set[str] = set()  # installed packages that the copies import
        self._case, self.folder = case, folder
        self._copied: dict[Path, Path] = {}

    def target_code(self, quantizes: bool, lowers: bool) -> UserCode:
        target = self._case.target
        passes = target.passes if lowers and not target.lower else ()
        return UserCode(
            tuple(map(self._add_pass, passes)),
            self.add(target.quantize) if quantizes and target.quantize else None,
            self.add(target.lower) if lowers and target.lower else None,
        )

    def _add_pass(self, ref: CodeRef) -> str:
        return self.add(ref) + ("()" if inspect.isclass(resolve(ref, self._case.folder)) else "")

    def add(self, ref: CodeRef) -> str:
        """Returns an expression for the object. Nothing is imported, since that may be what fails."""
        if ref.is_file:
            path = Path(ref.location)
            root = next(each for each in path.parents if not (each / "__init__.py").is_file())
            name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
            self._copy_module(name, [root, path.parent, self._case.folder])
        else:
            name = ref.location
            self._copy_module(name, [self._case.folder])
        return f'importlib.import_module("{name}")' + (f".{ref.name}" if ref.name else "")

    def _copy_module(self, name: str, roots: list[Path], certain: bool = True) -> None:
        parts = name.split(".")
        if parts[0] in GIVEN_PACKAGES and not (roots[0] / f"{parts[0]}.py").is_file():
            return
        root = next((each for each in [*roots, *_checkout(parts[0])] if _holds(each, parts[0])), None)
        if root is None:
            self.needs.update(parts[:1] if certain else ())
            return
        for length in range(1, len(parts) + 1):
            stem = Path(*parts[:length])
            for relative in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
                if (root / relative).is_file():
                    self._copy_file(root, relative, roots)

    def _copy_file(self, root: Path, relative: Path, roots: list[Path]) -> None:
        source = root / relative
        if self._copied.get(relative) == source:
            return
        if relative in self._copied or str(relative) in (SCRIPT, f"{GRAPH_MODULE}.py"):
            raise EtdriftError(f"the folder would have two files called {relative}: rename {source}")
        self._copied[relative] = source
        (self.folder / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, self.folder / relative)
        for name, at_top in _imported_names(source, ".".join(relative.parent.parts)):
            self._copy_module(name, roots, certain=at_top)


def _holds(root: Path, name: str) -> bool:
    return (root / f"{name}.py").is_file() or any((root / name).rglob("*.py"))


def _checkout(name: str) -> list[Path]:
    """Where a package lies that can be imported and is not installed, as in an editable install."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None or spec.origin is None or name == "etdrift":
        return []
    path = Path(spec.origin)
    if is_installed(path):
        return []
    return [path.parents[1] if spec.submodule_search_locations else path.parent]


def _imported_names(path: Path, package: str) -> Iterator[tuple[str, bool]]:
    """Each import, and whether it is at the top level. `from a import b` gives `a.b`, perhaps a module."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node in tree.body) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= (len(package.split(".")) if package else 0):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{base}.{alias.name}", node in tree.body) for alias in node.names)


def source_code(case: Case, model: Model | None, method: ModelMethod | None, files: UserFiles) -> str:
    """Defines `make_model`, which returns the module and its dynamic shapes. `model` may not have loaded."""
    hub_package = SOURCES[case.model.source.kind].hub_package
    head = "import functools\nimport importlib\nimport random\n\nimport numpy\nimport torch"
    if not hub_package:
        body = _from_factory(case, method, files)
    elif model and method:
        files.needs.add(hub_package)
        head, body = _from_pickle(model, method, files.folder)
    else:
        raise EtdriftError(f"{case.model.name} does not load from its hub, which is no fault of ExecuTorch")
    if model and method:
        if method.name != "forward":
            body.append(f"module.forward = module.{method.name}")
        if not any(isinstance(part, torch.fx.GraphModule) for part in model.module.modules()):
            body.append("module.eval()")
        body.append("return module.half(), shapes" if case.target.half else "return module, shapes")
    return f"{head}\n\n\n" + "\n    ".join(["def make_model():", *body])


def _from_factory(case: Case, method: ModelMethod | None, files: UserFiles) -> list[str]:
    source, options = case.model.source, resolved_options(case.model)
    spec, ref = SOURCES[source.kind], CodeRef(source.location, source.name)
    if spec.is_users_code:
        expression = files.add(ref) + ("" if ref.name else ".ModelUnderTest")
    elif spec.script:
        expression = resolve_name(spec.script)(source.location, files.folder)
    else:
        load = files.add(CodeRef(*spec.implementation.split(":")))
        expression = f"functools.partial({load}, {source.location!r})"
    lines = [f"factory = {expression}", *_SEEDS]
    call = f"factory(**{OPTIONS})" if options else "factory()"
    if method is None:
        return [*lines, f"return {call}"]
    found = resolve(ref, case.folder) if spec.is_users_code else find_factory(case.model, case.folder)
    if isinstance(found, torch.nn.Module) or not (callable(found) or inspect.ismodule(found)):
        call = "factory"
    if inspect.ismodule(found):
        module = "factory()" if inspect.isclass(found.ModelUnderTest) else "factory"
        return [*lines, f"module, shapes = {module}, None"]
    module, shapes = _accessors(call_factory(found, options, str(ref)), method)
    return [*lines, f"made = {call}", f"module, shapes = {module}, {shapes}"]


def _accessors(made: Any, method: ModelMethod) -> tuple[str, str]:
    """How to get the module and its dynamic shapes from what the factory made."""
    shapes = "None"
    if hasattr(made, "get_eager_model"):
        return "made.get_eager_model()", "made.get_dynamic_shapes()" if method.dynamic_shapes else shapes
    if isinstance(made, Mapping):
        methods, declared = made.get("methods"), made.get("dynamic_shapes")
        own = methods.get(method.name) if isinstance(methods, Mapping) else None
        if method.dynamic_shapes and isinstance(own, Mapping) and "dynamic_shapes" in own:
            shapes = f'made["methods"]["{method.name}"]["dynamic_shapes"]'
        elif method.dynamic_shapes and declared:
            by_method = isinstance(declared, Mapping) and method.name in declared
            shapes = f'made["dynamic_shapes"]["{method.name}"]' if by_method else 'made["dynamic_shapes"]'
        module, made = 'made["module"]', made["module"]
    elif isinstance(made, tuple | list):
        module, made = "made[0]", made[0]
    else:
        module = "made"
    if isinstance(made, torch.export.ExportedProgram):
        module += ".module(check_guards=False)"
    return module, shapes


def _from_pickle(model: Model, method: ModelMethod, folder: Path) -> tuple[str, list[str]]:
    """A hub's model, with no download. A wrapper of etdrift's own goes along as source."""
    head, module = "import torch", model.module
    body = ['module, shapes = torch.load(HERE / "model.pickle", weights_only=False)']
    if model.wrapper_prefix:
        head = (
            f"import inspect\nfrom typing import Any\n\n{head}\n\n\n{inspect.getsource(type(module)).strip()}"
        )
        length = f", {module.length}" if model.generation else ""
        body.append(f"module = {type(module).__name__}(module{length})")
        module = module.get_submodule(model.wrapper_prefix.rstrip("."))
    torch.save((module, method.dynamic_shapes), folder / "model.pickle")
    return head, body
