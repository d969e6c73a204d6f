"""What `etdrift doctor` asks of a worker."""

from collections.abc import Mapping
from pathlib import Path

import torch

from etdrift.case import Case, Target
from etdrift.errors import ProgramError
from etdrift.worker.runners.select import runner_for
from etdrift.worker.session import Session


def one_layer() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    return torch.nn.Sequential(torch.nn.Linear(16, 16)), (torch.randn(4, 16),)


def check_runner(target: Target) -> tuple[str, Mapping[str, str]]:
    """The runner's name and what it found. Executes no program."""
    runner = runner_for(target)
    return runner.name.value, dict(runner.prepare(target))


def try_case(case: Case, folder: Path) -> tuple[str, Mapping[str, str]]:
    """A backend that imports may still lack its compiler, so this builds a program and runs it."""
    found = check_runner(case.target)
    session = Session(case, folder)
    session.load()
    session.export()
    session.quantize()
    session.lower()
    session.run(repeats=1)
    if not all(comparison.score.passed for comparison in session.match_outputs().comparisons):
        raise ProgramError(
            "it runs, but computes wrong numbers for one linear layer; `etdrift run smoke` says more"
        )
    return found
