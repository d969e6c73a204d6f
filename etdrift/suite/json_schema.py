"""The JSON Schema for editors. `make docs` writes the published file anew."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from etdrift.suite.schema import SuiteFile, TargetEntry
from etdrift.suite.targets import CONFIGS, built_in_targets

SCHEMA_FILE = CONFIGS / "suite.schema.json"


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """Adds the lone value that may stand for a section."""
        mapping = super().model_schema(schema)
        section: Any = schema["cls"]
        if not section.shorthand:
            return mapping
        lone = {"enum": list(built_in_targets())} if section is TargetEntry else section.shorthand_schema
        return {"anyOf": [lone, mapping]}


def schema_text() -> str:
    schema = SuiteFile.model_json_schema(schema_generator=_Generator)
    head = {"$schema": _Generator.schema_dialect, "patternProperties": {r"^(x-|\.)": {}}}
    return json.dumps(head | schema | {"title": "etdrift suite"}, indent=1) + "\n"
