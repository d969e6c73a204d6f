"""Has ExecuTorch run each sample of an export's bundle, and compare the outputs with the stored ones."""

import json
import sys
from pathlib import Path

from executorch.extension.pybindings import portable_lib

folder = Path(sys.argv[1])
bundle = portable_lib._load_bundled_program_from_buffer((folder / "model.bpte").read_bytes())
samples = json.loads((folder / "manifest.json").read_text())["methods"]["forward"]["firmware_samples"]
for sample in range(samples):
    bundle.verify_result_with_bundled_expected_output("forward", sample)  # which raises if they differ
print(f"{samples} samples verified")
