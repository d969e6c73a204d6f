"""Code that makes the eager model, for failures that no exported graph can show."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from etdrift.case import Case, CodeRef
from etdrift.registry.sources import SOURCES
from etdrift.repro.drafts import OPTIONS
from etdrift.repro.worker.listing import UnwritableError
from etdrift.repro.worker.user_files import UserFiles
from etdrift.support.variables import resolved_options
from etdrift.worker.models.factories import call_factory
from etdrift.worker.models.loading import find_factory
from etdrift.worker.models.model import Model, ModelMethod
from etdrift.worker.models.user_code import resolve

_SEEDS = ["random.seed(0)", "numpy.random.seed(0)", "torch.manual_seed(0)"]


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
        raise UnwritableError(
            f"{case.model.name} does not load from its hub, which is no fault of ExecuTorch"
        )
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
