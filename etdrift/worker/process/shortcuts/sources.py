"""Whether the code that a shortcut relies on is the code that it was tested with."""

import importlib.metadata
import importlib.util
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from etdrift.support.digests import digest, file_digest

# A source checkout has a version of its own.
_RELEASES = {"executorch": "1.6.0", "torch": "2.15.*", "torchao": "0.18.*"}
# Of each file, or of a folder's Python files, since people edit what is installed.
# tests/worker/process/test_shortcuts.py shows the digests that differ.
TESTED = {
    "executorch/backends/arm": "0d906db6f4deeda3",
    "executorch/backends/arm/tosa/dialect": "d71b8e7e278c2cdc",
    "executorch/backends/xnnpack": "0c76dcfce1dfd920",
    "executorch/backends/xnnpack/_passes/convert_to_sdpa.py": "ef6f816bb61a51a8",
    "executorch/backends/xnnpack/_passes/convert_to_upsample_bilinear2d.py": "a9ba0f464dc5e80e",
    "executorch/backends/xnnpack/partition/graphs": "288e37aad7c073ff",
    "executorch/backends/xnnpack/quantizer/xnnpack_quantizer_utils.py": "b49e9bf02f364449",
    "executorch/exir": "df1970a89611df7a",
    "torch/_decomp/__init__.py": "2495c0aa48fac8c3",
    "torch/_decomp/decompositions_for_rng.py": "c3059a84202ee9c8",
    "torch/_export/utils.py": "ca061c031f53f9eb",
    "torch/_functorch/_aot_autograd/graph_capture_wrappers.py": "a1b992ec8082e449",
    "torch/_functorch/aot_autograd.py": "d3dfc0a46e7c1b43",
    "torch/_higher_order_ops/utils.py": "c99b795222aed278",
    "torch/_ops.py": "fea611221ad06598",
    "torch/_subclasses/fake_tensor.py": "44be923f82c7af8f",
    "torch/ao/quantization/fx/_decomposed.py": "c175b43fc30554d5",
    "torch/export/decomp_utils.py": "9be77eb3d069dab6",
    "torch/export/exported_program.py": "8ea8a77c9d820430",
    "torch/fx/graph.py": "299666f69bdd443b",
    "torch/fx/graph_module.py": "b84ada32738b3bb1",
    "torch/fx/immutable_collections.py": "a64fc398c7c024d3",
    "torch/fx/node.py": "b69491bc10fdaa4a",
    "torch/library.py": "bf9e21667cabd459",
    "torch/utils/_pytree.py": "024350149252fcd8",
    "torchao/quantization/pt2e": "b5060488385f9f4e",
    "torchao/quantization/pt2e/observer.py": "af0ae5b2ebcc40c2",
    "torchao/quantization/pt2e/utils.py": "3d93d3b8ae7f679a",
}


def are_as_tested(*sources: str) -> bool:
    return _has_tested_releases() and all(source_digest(each) == TESTED[each] for each in sources)


@cache
def source_digest(source: str) -> str:
    """`source` starts with its package's name. Nothing is imported."""
    package, _, inner = source.partition("/")
    spec = importlib.util.find_spec(package)
    parts = []
    for folder in (spec and spec.submodule_search_locations) or ():
        path = Path(folder, inner)
        for file in [path] if path.is_file() else sorted(path.rglob("*.py")):
            parts += [ascii(str(file.relative_to(folder))), file_digest(file)]
    return digest(*parts)[:16]


@cache
def _has_tested_releases() -> bool:
    try:
        versions = {name: importlib.metadata.version(name).removesuffix("+cpu") for name in _RELEASES}
    except importlib.metadata.PackageNotFoundError:
        return False
    return all(fnmatch(versions[name], tested) for name, tested in _RELEASES.items())
