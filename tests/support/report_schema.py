"""Holds a report against docs/report.schema.json, and the schema against the report."""

import json

import jsonschema

from harness import ROOT

SCHEMA = json.loads((ROOT / "docs" / "report.schema.json").read_text())


def _closed(definition):
    if "properties" not in definition:
        return definition
    fields = {name: {"enum": field["examples"]} if "examples" in field else field
              for name, field in definition["properties"].items()}
    return {**definition, "properties": fields, "additionalProperties": False}


def validate(report):
    """Unlike the published schema, this refuses a field or a kind that the schema does not list."""
    closed = {name: _closed(definition) for name, definition in SCHEMA["$defs"].items()}
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    jsonschema.Draft202012Validator({**SCHEMA, "$defs": closed}).validate(report)
