import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from etdrift.suite.json_schema import SCHEMA_FILE, schema_text
from etdrift.suite.targets import CONFIGS, built_in_targets
from tests.suite.samples import FULL, MINIMAL

SCHEMA = json.loads(SCHEMA_FILE.read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)


def test_the_published_file_is_current():
    assert json.loads(schema_text()) == SCHEMA, "run: make docs"


@pytest.mark.parametrize(
    "text",
    [
        FULL,
        (CONFIGS / "smoke.yaml").read_text(),
        "x-a: 1\nmodels: zoo:a\ntargets: portable\ntoolchains: [1.2]",
        "models: {source: zoo:a, targets: portable}",
    ],
    ids=["full", "smoke", "terse", "own targets"],
)
def test_accepts(text):
    assert VALIDATOR.is_valid(yaml.safe_load(text))


@pytest.mark.parametrize(
    "line", ["tolerance: {}", "checks: [layer]", "limits: {cpu_ops: -1}", "targets: [x]"]
)
def test_rejects(line):
    assert not VALIDATOR.is_valid(yaml.safe_load(MINIMAL + line))


def test_the_manual_has_every_key_and_target():
    manual = (Path(__file__).parents[2] / "docs/suites.md").read_text()
    sections = [SCHEMA, *(section.get("anyOf", [section])[-1] for section in SCHEMA["$defs"].values())]
    words = {key for section in sections for key in section.get("properties", ())} | set(built_in_targets())
    assert words - set(re.findall(r"`([\w-]+)`", manual)) == set()
