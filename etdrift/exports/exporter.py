"""Runs one case with all its checks, and writes its files only if it passes."""

import json
import logging
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etdrift.case import Case
from etdrift.errors import CaseFailedError, EtdriftError, MachineError
from etdrift.exports import contents
from etdrift.exports.contents import Recipe, Written
from etdrift.exports.manifest import manifest
from etdrift.history.storage.redaction import redact, register_secrets
from etdrift.pipeline import steps
from etdrift.pipeline.attempt import Attempt, WorkerLostError
from etdrift.pipeline.job import Job, Steps, discard, run_job
from etdrift.pipeline.suite_run import closed_on_error
from etdrift.pipeline.workers import Workers, local_workers
from etdrift.pool.pool import hash_seed
from etdrift.protocol import SCRIPTS
from etdrift.registry.backends import backend_of
from etdrift.repro.output import check_output, copy_into
from etdrift.repro.plan import describe_ending
from etdrift.repro.script import standalone_for, target_entries, templates
from etdrift.results import CaseResult
from etdrift.suite.loading import load_suite
from etdrift.support.digests import file_digest
from etdrift.support.variables import read_variables
from etdrift.vocabulary import Stage, Status

logger = logging.getLogger(__name__)

_WRITER = "etdrift.exports.worker.writing:write_files"
_STAGES_IN_THE_SCRIPT = 3


@dataclass(frozen=True)
class Export:
    folder: Path
    manifest: Mapping[str, Any]  # as in manifest.json


def export(
    suite: str | Path, model: str | None, target: str | None, toolchain: str | None, output: Path, force: bool
) -> Export:
    case = load_suite(suite).one_case(model, target, toolchain, "an export")
    check_output(output, case.folder, force)
    read_variables(case.model)
    register_secrets([case.model.options, case.target.options, case.check_options])
    written: dict[Path, Written] = {}  # by attempt, since a case may be tried again

    def match_and_write(attempt: Attempt) -> None:
        steps.match(attempt)
        if not attempt.result.failures:
            with attempt.required(Stage.RUN):
                written[attempt.folder] = attempt.worker.write_files(_WRITER, attempt.folder / "export")

    with local_workers() as workers, closed_on_error(workers):
        logger.info("Running %s", case.key)
        result = run_job(Job(case, audited=True), workers, Steps(match=match_and_write))
        try:
            _require_pass(case, result)
            files = written[Path(str(result.artifacts["log.txt"])).parent]
            for name, artifact in ((contents.PROGRAM, "program.pte"), (contents.PROGRAM_DATA, "program.ptd")):
                if isinstance(path := result.artifacts.get(artifact), Path):
                    shutil.copyfile(path, files.folder / name)
            problem = _add_build_script(case, files, workers)
            text = json.dumps(manifest(case, result, files.methods, files.folder), indent=2)
            (files.folder / contents.MANIFEST).write_text(text + "\n", encoding="utf-8")
            outdated = _outdated_files(output, files.folder)
            copy_into(output, files.folder, case.folder, force)
            for path in outdated:
                path.unlink()
        except WorkerLostError as error:
            raise MachineError(str(error)) from None
        finally:
            discard(result, workers)
    if problem:
        raise EtdriftError(
            f"{output} has the tested program and its vectors, but no {contents.BUILD_SCRIPT}: a trial run "
            f"of that script {problem}. Check that your passes or lowering read no other files"
        )
    return Export(output, json.loads(text))


def _outdated_files(output: Path, new: Path) -> list[Path]:
    """Those of an earlier export that the new one lacks. A file that somebody has changed since stays."""
    try:
        digests = dict(json.loads((output / contents.MANIFEST).read_bytes())["sha256"])
    except (OSError, ValueError, KeyError, TypeError):  # the folder has no export
        return []
    present = {path.relative_to(output).as_posix(): path for path in output.rglob("*") if path.is_file()}
    lacking = (name for name in digests if name in present and not (new / name).exists())
    return [present[name] for name in lacking if file_digest(present[name]) == digests[name]]


def _require_pass(case: Case, result: CaseResult) -> None:
    if result.status is Status.PASS:
        return
    reasons = [redact(f"{each.kind}: {each.message}") for each in result.failures]
    if not reasons or all(each.machine_fault for each in result.failures):
        raise MachineError(
            f"{case.key} did not run, so nothing was exported: {result.skip_reason or reasons}"
        )
    raise CaseFailedError("\n  ".join([f"{case.key} fails, so nothing was exported", *reasons]))


def _add_build_script(case: Case, files: Written, workers: Workers) -> str | None:
    """Takes the first form that gives the tested bytes. If none does, says how the last one ended."""
    problem = None
    for recipe in files.recipes:
        _write_script(case, recipe, files)
        logger.info("Trying %s", contents.BUILD_SCRIPT)
        # In a copy, and under another hash seed, as on someone else's machine.
        trial = shutil.copytree(recipe.folder, Path(tempfile.mkdtemp(dir=recipe.folder.parent), "trial"))
        with workers.pool.child(
            workers.toolchain(case.toolchain), environment=workers.environment(case)
        ) as child:
            scripts = child.open(SCRIPTS, _STAGES_IN_THE_SCRIPT * case.timeout)
            run = scripts.run(trial / contents.BUILD_SCRIPT, hash_seed(2))
        if run.exit_code == 0:
            shutil.copytree(recipe.folder, files.folder, dirs_exist_ok=True)
            return None
        problem = redact(describe_ending(run))
        logger.info("  from the %s graph, it %s", "float" if recipe.quantizes else "finished", problem)
    return problem


def _write_script(case: Case, recipe: Recipe, files: Written) -> None:
    backend = backend_of(case.target)
    text = (
        templates()
        .get_template("build.py.jinja")
        .render(
            files=contents,
            recipe=recipe,
            target=case.target,
            backend=backend,
            methods=list(files.methods),
            digest=file_digest(files.folder / contents.PROGRAM),
            target_entries=target_entries(case.target, recipe.folder),
        )
    )
    (recipe.folder / contents.BUILD_SCRIPT).write_text(standalone_for(backend, text)[0], encoding="utf-8")
