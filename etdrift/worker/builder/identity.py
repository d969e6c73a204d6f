"""Digests of what a case was made from: the series' identity, and the causes of change."""

from collections.abc import Iterable, Iterator
from typing import Any

from etdrift.case import Case
from etdrift.registry.backends import backend_of, lowering_files
from etdrift.results import Identity
from etdrift.support.digests import digest, file_digest
from etdrift.worker.models.model import Model, Sample
from etdrift.worker.models.user_code import code_digest, resolve
from etdrift.worker.reference.eager import flat_inputs
from etdrift.worker.tensors import values_digest


def identify(model: Model) -> Identity:
    weights = [value for _, value in (*model.module.named_parameters(), *model.module.named_buffers())]
    samples = [sample for method in model.methods for sample in method.int8_samples or method.samples]
    inputs = _samples_digest([*samples, *(sample for _, sample in model.calls)])
    calibration = _samples_digest(sample for method in model.methods for sample in method.calibration)
    return Identity(values_digest(weights), inputs, calibration, model.code_digest)


def causes(case: Case) -> dict[str, str]:
    target, model = case.target, case.model
    code = [*(("pass", ref) for ref in target.passes), ("quantize", target.quantize), ("lower", target.lower)]
    found = {f"{role} {ref}": code_digest(resolve(ref, case.folder)) for role, ref in code if ref}
    if model.program:
        found["shipped program"] = digest(
            *map(file_digest, filter(None, (model.program, model.program_data)))
        )
    for key, path in lowering_files(target):
        found[backend_of(target).path_labels.get(key, key)] = file_digest(path)
    return found


def _samples_digest(samples: Iterable[Sample]) -> str:
    def parts() -> Iterator[Any]:
        for sample in samples:
            for value in flat_inputs(sample):
                yield value
                yield getattr(value, "stride", tuple)()  # the layout is part of what is tested

    return values_digest(parts())
