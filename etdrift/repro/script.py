"""Writes a draft's repro.py, which reads every secret from the environment."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from etdrift.case import Case, Target
from etdrift.compare.limits import MEANINGFUL_SQNR_DB, OUTPUT_SQNR_DB, REWRITE_SQNR_DB
from etdrift.findings import Scenario
from etdrift.history.storage.redaction import NAMED_MARK, redactor
from etdrift.registry.backends import BackendSpec, backend_of, lowering_keys, named_files
from etdrift.registry.runners import Capability, RunnerSpec
from etdrift.repro.drafts import DATA, GIVEN_PACKAGES, GRAPH_MODULE, OPTIONS, REPORT, SCRIPT, Draft, Scope
from etdrift.repro.plan import FAULT_MARK, Plan, reaches
from etdrift.repro.printer import UnprintableError, standalone
from etdrift.support.variables import REFERENCE
from etdrift.vocabulary import Stage

_VARIABLE = re.compile(f"{REFERENCE.pattern}|{NAMED_MARK.pattern}")
# A longer model would bury the rest of the script.
_INLINE_LINES = 40


def options_code(options: Mapping[str, object]) -> str:
    return literal(redactor().options(options))


def literal(value: object) -> str:
    """Python code for a value. A `Path` is a file beside the script, and a secret is read from a variable."""
    if isinstance(value, Path):
        return f"str(HERE / {value.name!r})"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {literal(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not repr(value)[-1].isdigit():
        return f'float("{value}")'
    if not isinstance(value, str) or not value:
        return repr(value)
    terms, done = [], 0
    for found in _VARIABLE.finditer(value):
        terms += [repr(value[done : found.start()]), f'os.environ["{found[1] or found[2]}"]']
        done = found.end()
    return " + ".join(term for term in (*terms, repr(value[done:])) if term != "''")


@cache
def templates() -> Environment:
    environment = Environment(
        loader=ChoiceLoader(
            [PackageLoader("etdrift", each) for each in ("repro/templates", "runners", "exports")]
        ),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["python"] = literal
    environment.globals.update(report_file=REPORT, data_file=DATA, fault_mark=FAULT_MARK)
    return environment


def title(case: Case, plan: Plan, draft: Draft) -> str:
    finding = plan.finding
    what = f"{', '.join(draft.operators)} (layer {draft.layer} of {case.model.name})" if draft.layer else None
    stage = f" at {finding.stage}" if finding.stage else ""
    return f"{case.target.name}: {finding.kind.replace('_', ' ')}{stage} in {what or case.model.name}"


def write_script(case: Case, plan: Plan, draft: Draft, runner: RunnerSpec | None) -> Draft:
    """`runner` may be None if the script ends before the run. Adds the backend's packages to `needs`."""
    backend, text = backend_of(case.target), _render(case, plan, draft, runner)
    text, packages = standalone_for(backend, text)
    (draft.folder / SCRIPT).write_text(text, encoding="utf-8")
    needs = {*draft.needs, *(packages - GIVEN_PACKAGES)}
    if (plugin := backend.plugin) and plugin.package in needs:
        needs = needs - {plugin.package} | {f"{plugin.name}=={plugin.version}"}
    return replace(draft, needs=tuple(sorted(needs)))


def standalone_for(backend: BackendSpec, text: str) -> tuple[str, set[str]]:
    """The script with the backend's lowering in it, and the packages that this imports."""
    try:
        return standalone(text, [backend.implementation] if backend.plugin else [])
    except UnprintableError:
        if not backend.plugin:
            raise
        return standalone(text)[0], {backend.plugin.package}  # it imports the lowering instead


def _render(case: Case, plan: Plan, draft: Draft, runner: RunnerSpec | None) -> str:
    target, eager = case.target, draft.scope is Scope.SOURCE
    walks_graph = bool(runner and runner.has(Capability.WALKS_GRAPH))
    shipped = bool(case.model.program and runner and not walks_graph)
    limits = draft.limits.sqnr_db if draft.limits else ()
    if plan.scenario is Scenario.BOUNDS and (draft.quantizes or draft.quantized):
        limits = tuple(min(limit, MEANINGFUL_SQNR_DB) for limit in limits)  # there is no exact reference
    export_limit = case.tolerances.export_sqnr_db
    if export_limit is None:
        defaults = REWRITE_SQNR_DB if plan.scenario is Scenario.REWRITE else OUTPUT_SQNR_DB
        export_limit = defaults["float16" if target.half else "float32"]
    template = templates().get_template("repro.py.jinja")
    return template.render(
        title=title(case, plan, draft).replace("\\", "/").replace('"', "'"),
        case=case,
        plan=plan,
        draft=draft,
        model_code=_place_model(draft, case),
        target=target,
        target_entries=target_entries(target, draft.folder),
        backend=backend_of(target),
        finding=plan.finding,
        check=plan.scenario,
        limits_db=list(limits),
        export_limit=export_limit,
        repeats=max(case.determinism.repeats, 5),
        seeds=(4, 1) if case.determinism.builds <= 2 else (4, 1, 2, 6),
        eager=eager,
        sample="args, kwargs" if eager else "inputs",
        call="*args, **kwargs" if eager else "*inputs",
        afresh=not draft.sequence and (draft.stateful or plan.scenario is Scenario.EXPORT),
        loads_only=plan.until is Stage.LOAD,
        quantizes=draft.quantizes and reaches(plan.until, Stage.QUANTIZE),
        lowers=reaches(plan.until, Stage.LOWER) and not shipped,
        runs=reaches(plan.until, Stage.RUN),
        runner=runner,
        walks_graph=walks_graph,
        shipped=shipped,
    )


def _place_model(draft: Draft, case: Case) -> str:
    """The script's code for the model. A long graph goes into a file beside it."""
    if draft.scope is not Scope.SOURCE and draft.code.count("\n") > _INLINE_LINES:
        (draft.folder / f"{GRAPH_MODULE}.py").write_text(draft.code + "\n", encoding="utf-8")
        return f"from {GRAPH_MODULE} import Model"
    options = f"{OPTIONS} = {options_code(case.model.options)}\n" if f"**{OPTIONS}" in draft.code else ""
    return options + redactor().name(draft.code)


def target_entries(target: Target, folder: Path) -> list[str]:
    """The backend's keys as code, such as `'tosa_spec': 'TOSA-1.0+FP'`. Files that they name are copied."""
    keys = lowering_keys(target)
    for dotted, path in named_files(backend_of(target), target):
        section, _, key = dotted.rpartition(".")
        (keys[section] if section else keys)[key] = copy = Path(f"{key}{path.suffix}")
        shutil.copyfile(path, folder / copy)
    return [options_code({key: value})[1:-1] for key, value in keys.items()]
