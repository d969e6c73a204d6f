"""The combinations of target options that cannot work."""

import re
from collections.abc import Iterator

from etdrift.runners.table import NATIVE, RUNNERS, implied_runner, runners_of
from etdrift.suite.schema import TargetEntry
from etdrift.support.suggestions import suggestion
from etdrift.vocabulary import Backend

_ETHOS_U = (Backend.ETHOS_U,)
_TOSA_BASED = (Backend.TOSA, Backend.ETHOS_U, Backend.VGF)
_BACKENDS_OF_KEY = {
    "accelerator": _ETHOS_U,
    "system_config": _ETHOS_U,
    "memory_mode": _ETHOS_U,
    "vela_flags": _ETHOS_U,
    "vela_config": _ETHOS_U,
    "tosa_spec": (Backend.TOSA, Backend.VGF),
    **{runner.key: runner.backends for runner in RUNNERS if runner.key},
    "runtime": NATIVE.backends,
    "half": (Backend.PORTABLE, Backend.XNNPACK, Backend.TOSA, Backend.VGF),
    "partitioner": (Backend.XNNPACK, *_TOSA_BASED),
    "quantization": (Backend.XNNPACK, *_TOSA_BASED, Backend.CORTEX_M),
}
_KEY_OF_VELA_FLAG = {
    "--accelerator-config": "accelerator",
    "--system-config": "system_config",
    "--memory-mode": "memory_mode",
    "--config": "vela_config",
}
_TOSA_SPEC = re.compile(r"TOSA-\d+\.\d+(\.\d+)?(\+\w+)+")

Conflict = tuple[str, str]  # the key to blame, and the problem


def conflicts(target: TargetEntry) -> Iterator[Conflict]:
    """Takes a target with all that it inherits."""
    for key, backends in _BACKENDS_OF_KEY.items():
        if getattr(target, key) and target.backend not in backends:
            yield key, f"is for {' or '.join(backends)}, and the backend of {target.name} is {target.backend}"
    if target.fvp and target.command:
        yield "command", "a target runs on the FVP or through a command; make it two targets"
    if target.cpu and target.command:
        yield "command", "a target runs on a core under QEMU or through a command; make it two targets"
    if len(set(target.cpu)) < len(target.cpu):
        yield "cpu", "names a core twice"
    if target.fvp and not target.fvp.elf:
        yield "fvp", "needs `elf`, the runner to load"
    if target.command and not target.command.arguments:
        yield "command", "needs `arguments`"
    for key in ("partitioner", "passes", "check_ir_validity"):
        if target.lower and getattr(target, key):
            yield (
                key,
                "has no effect beside `lower`, which does the whole lowering; move it into that function",
            )
    yield from _runner_conflicts(target)
    yield from _quantization_conflicts(target)
    if target.backend in (Backend.TOSA, Backend.VGF):
        yield from _tosa_conflicts(target)
    if target.backend is Backend.ETHOS_U:
        yield from _vela_conflicts(target)


def _runner_conflicts(target: TargetEntry) -> Iterator[Conflict]:
    offered = {each.name: each for each in runners_of(target.backend)}
    named, implied = offered.get(target.runner or ""), implied_runner(target)
    if target.runtime and (chosen := implied or named) and not chosen.native:
        yield "runtime", f"the {chosen.name} runner brings its own; use `runner: native`, or `cpu`"
    if not target.runner:
        return
    if named is None:
        yield (
            "runner",
            f"{target.backend} has no runner {target.runner!r}; {suggestion(target.runner, offered)}",
        )
    elif named.key and not getattr(target, named.key):
        yield "runner", f"{named.name} needs the key `{named.key}`"
    elif implied and implied is not named:
        yield "runner", f"`{implied.key}` already chooses the runner {implied.name}; keep one of the two"


def _quantization_conflicts(target: TargetEntry) -> Iterator[Conflict]:
    if target.quantize:
        return
    if not (quantization := target.quantization):
        if target.io == "int8":
            yield "io", f"int8 needs a quantized model, and {target.name} has no `quantization` or `quantize`"
        if target.backend in (Backend.ETHOS_U, Backend.CORTEX_M):
            yield "backend", f"{target.backend} computes in integers; add `quantization: {{}}` or `quantize`"
        return
    if quantization.group_size is None and (quantization.weights != "int8" or quantization.embeddings):
        yield "quantization", "`weights` and `embeddings` need a `group_size`; extend xnnpack-8da4w"
    if quantization.group_size is not None and not quantization.dynamic:
        yield "quantization", "`group_size` is for dynamic activations; extend xnnpack-8da4w"
    if target.half:
        yield "half", "a model is either cast to float16 or quantized"
    if quantization.dynamic and target.backend is not Backend.XNNPACK:
        yield "quantization", f"only xnnpack quantizes dynamically, not {target.backend}"
    if _has_int16(target) and target.backend not in _TOSA_BASED:
        yield "quantization", f"int16 activations are for {' or '.join(_TOSA_BASED)}, not {target.backend}"
    if target.backend is Backend.CORTEX_M and (quantization.skip or not quantization.per_channel):
        yield "quantization", "Cortex-M's quantizer has no options; use a `quantize` recipe"
    if target.io == "int8" and (quantization.dynamic or quantization.activations != "int8"):
        yield "io", "int8 needs static quantization with int8 activations"


def _tosa_conflicts(target: TargetEntry) -> Iterator[Conflict]:
    spec = target.tosa_spec or ""
    parts = spec.lower().split("+")
    if not _TOSA_SPEC.fullmatch(spec) or not {"int", "fp"} & set(parts):
        yield "tosa_spec", f"{target.name} needs a tosa_spec such as TOSA-1.0+FP or TOSA-1.0+INT"
    elif target.quantize:
        return
    elif not target.quantization:
        if "fp" not in parts:
            yield "tosa_spec", f"{spec} has no floats; add +FP, or `quantization: {{}}`"
    elif "int" not in parts:
        yield "quantization", f"{spec} has no integers; extend {target.backend}-int"
    elif _has_int16(target) and "int16" not in parts:
        yield "quantization", f"int16 activations need `tosa_spec: {spec}+int16`"


def _vela_conflicts(target: TargetEntry) -> Iterator[Conflict]:
    for key in ("accelerator", "system_config", "memory_mode"):
        if not getattr(target, key):
            yield "backend", f"ethos-u needs `{key}`; state it, or extend a target such as ethos-u55-128"
    family = re.match(r"ethos_(u\d\d)", (target.system_config or "").lower())
    if family and not target.vela_config and family[1] not in (target.accelerator or ""):
        yield "system_config", f"{target.system_config} is not for {target.accelerator}"
    for flag in " ".join(target.vela_flags).split():
        if own_key := _KEY_OF_VELA_FLAG.get(flag.partition("=")[0]):
            yield "vela_flags", f"set `{own_key}` in place of {flag}"


def _has_int16(target: TargetEntry) -> bool:
    return bool(
        target.quantization and (target.quantization.activations == "int16" or target.quantization.int16)
    )
