"""What `etdrift doctor` asks of a worker."""

from collections.abc import Mapping
from pathlib import Path

import torch

from etdrift.case import Case, Target
from etdrift.errors import ProgramError
from etdrift.protocol import DOCTOR
from etdrift.registry.runners import runner_of
from etdrift.worker.execution import runner_class
from etdrift.worker.session import Session


def one_layer() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    return torch.nn.Sequential(torch.nn.Linear(16, 16)), (torch.randn(4, 16),)


@DOCTOR.implemented_by
class Doctor:
    def check_runner(self, target: Target) -> Mapping[str, str]:
        """Executes no program."""
        return dict(runner_class(runner_of(target)).prepare(target))

    def try_case(self, case: Case, folder: Path) -> Mapping[str, str]:
        """A backend that imports may still lack its compiler, so this builds a program and runs it."""
        found = self.check_runner(case.target)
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
