"""Writes a draft's repro.py."""

import math
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from etdrift.case import Case, Target
from etdrift.compare.limits import MEANINGFUL_SQNR_DB, OUTPUT_SQNR_DB, REWRITE_SQNR_DB
from etdrift.findings import Scenario
from etdrift.history.storage.redaction import redactor
from etdrift.registry.backends import checks_ir_validity
from etdrift.registry.runners import default_runner, for_program, runner_of
from etdrift.repro.drafts import DATA, GRAPH_MODULE, OPTIONS, REPORT, SCRIPT, Draft, Scope
from etdrift.repro.imports import imports_for
from etdrift.repro.options import options_code
from etdrift.repro.plan import FAULT_MARK, Plan
from etdrift.vocabulary import Stage

# A longer model would bury the rest of the script.
_INLINE_LINES = 40
_VELA_CONFIG = "vela.ini"


@dataclass(frozen=True)
class _Arm:
    quantizer: str
    partitioner: str
    compile_spec: str


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("etdrift.repro"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["python"] = _python
    return environment


def title(case: Case, plan: Plan, draft: Draft) -> str:
    finding = plan.finding
    what = f"{', '.join(draft.operators)} (layer {draft.layer} of {case.model.name})" if draft.layer else None
    stage = f" at {finding.stage}" if finding.stage else ""
    return f"{case.target.name}: {finding.kind.replace('_', ' ')}{stage} in {what or case.model.name}"


def write_script(case: Case, plan: Plan, draft: Draft, delegated: bool) -> None:
    """Without a delegate, an Arm target's program runs on the host."""
    target, eager = case.target, draft.scope is Scope.SOURCE
    usual = for_program(default_runner(target.backend), delegated=delegated)
    runner = runner_of(target, delegated=delegated).script or usual.script
    shipped = bool(case.model.program) and runner == "host"
    reached = list(Stage)[: list(Stage).index(plan.until) + 1]
    if target.options.get("vela_config"):
        shutil.copyfile(target.options["vela_config"], draft.folder / _VELA_CONFIG)
    model_imports, model_code = _place_model(draft, case)
    limits = draft.limits.sqnr_db if draft.limits else ()
    if plan.scenario is Scenario.BOUNDS and (
        draft.quantizes or draft.quantized
    ):  # there is no exact reference
        limits = tuple(min(limit, MEANINGFUL_SQNR_DB) for limit in limits)
    defaults = REWRITE_SQNR_DB if plan.scenario is Scenario.REWRITE else OUTPUT_SQNR_DB
    export_limit = case.tolerances.export_sqnr_db
    text = (
        templates()
        .get_template("repro.py.jinja")
        .render(
            strict=case.model.strict,
            title=title(case, plan, draft).replace("\\", "/").replace('"', "'"),
            imports="\0",
            report_file=REPORT,
            data_file=DATA,
            fault_mark=FAULT_MARK,
            draft=draft,
            model_code=model_code,
            target=target,
            backend=target.backend,
            checks_ir_validity=checks_ir_validity(target),
            finding=plan.finding,
            check=plan.scenario,
            until=plan.until,
            shapes=plan.shapes,
            past_bounds=plan.past_bounds,
            limits_db=list(limits),
            export_limit=defaults["float16" if target.half else "float32"]
            if export_limit is None
            else export_limit,
            timeout=case.timeout,
            repeats=max(case.determinism.repeats, 5),
            seeds=(4, 1) if case.determinism.builds <= 2 else (4, 1, 2, 6),
            eager=eager,
            sample="args, kwargs" if eager else "inputs",
            call="*args, **kwargs" if eager else "*inputs",
            afresh=not draft.sequence and (draft.stateful or plan.scenario is Scenario.EXPORT),
            method="" if draft.method == "forward" else _python(draft.method),
            programs="program" if draft.method == "forward" else f"{{{_python(draft.method)}: program}}",
            loads_only=plan.until is Stage.LOAD,
            quantizes=draft.quantizes and Stage.QUANTIZE in reached,
            lowers=Stage.LOWER in reached and not shipped,
            runs=Stage.RUN in reached,
            runner=runner,
            shipped=shipped,
            shipped_data=case.model.program_data,
            arm=_arm(target),
            partitioner=_partitioner(target),
            backend_config=_backend_config(target),
        )
    )
    text = text.replace("\0", imports_for(text.replace("\0", ""), model_imports), 1)
    (draft.folder / SCRIPT).write_text(re.sub(r"\n{4,}", "\n\n\n", text), encoding="utf-8")


def _place_model(draft: Draft, case: Case) -> tuple[list[str], str]:
    """The imports and the code that the script needs for the model."""
    if draft.scope is not Scope.SOURCE and draft.code.count("\n") > _INLINE_LINES:
        (draft.folder / f"{GRAPH_MODULE}.py").write_text(draft.code + "\n", encoding="utf-8")
        return [f"from {GRAPH_MODULE} import Model"], ""
    options = f"{OPTIONS} = {options_code(case.model.options)}\n" if f"**{OPTIONS}" in draft.code else ""
    lines = (options + redactor().name(draft.code)).splitlines()
    imports = [line for line in lines if line.startswith(("import ", "from "))]
    return imports, "\n".join(line for line in lines if line not in imports).strip()


def _arm(target: Target) -> _Arm | None:
    if "accelerator" in (vela := target.options):
        options = [_python(vela["accelerator"]), f"system_config={_python(vela['system_config'])}"]
        options += [
            f"memory_mode={_python(vela['memory_mode'])}",
            f"extra_flags={_python(list(vela['vela_flags']))}",
        ]
        options += [f'config_ini=str(HERE / "{_VELA_CONFIG}")'] if vela["vela_config"] else []
        arguments = "".join(f"\n        {option}," for option in options)
        return _Arm("EthosUQuantizer", "EthosUPartitioner", f"EthosUCompileSpec({arguments}\n    )")
    if target.backend == "vgf":
        return _Arm(
            "VgfQuantizer", "VgfPartitioner", f"VgfCompileSpec({_python(target.options['tosa_spec'])})"
        )
    if target.backend == "tosa":
        return _Arm(
            "TOSAQuantizer", "TOSAPartitioner", f"TosaCompileSpec({_python(target.options['tosa_spec'])})"
        )
    return None


def _partitioner(target: Target) -> str | None:
    if arm := _arm(target):
        return f"{arm.partitioner}({', '.join(['compile_spec()', *_partitioner_options(target)])})"
    if target.backend == "xnnpack":
        first = "XnnpackDynamicallyQuantizedPartitioner(), " * target.has_grouped_weights
        return f"{first}XnnpackPartitioner({', '.join(_partitioner_options(target))})"
    return None


def _partitioner_options(target: Target) -> Iterator[str]:
    for name, value in target.partitioner.items():
        if name == "config_precisions" and value:
            members = (
                f"ConfigPrecisionType.{each.upper()}"
                for each in ([value] if isinstance(value, str) else value)
            )
            yield f"{name}=[{', '.join(members)}]"
        else:
            yield f"{name}={_python(value)}"


def _backend_config(target: Target) -> str:
    options = ["passes=[initialize]"] if target.initialize_buffers else []
    if target.has_grouped_weights:
        options.append("do_quant_fusion_and_const_prop=True")
    if target.backend not in ("portable", "xnnpack"):
        options.append("extract_delegate_segments=False")
    return f"ExecutorchBackendConfig({', '.join(options)})" if options else ""


def _python(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_python, value))}]"
    if isinstance(value, float) and math.isinf(value):
        return "math.inf" if value > 0 else "-math.inf"
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value else text
