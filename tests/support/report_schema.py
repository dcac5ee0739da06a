"""Holds a report against docs/report.schema.json, and the schema against the report."""

import json

import jsonschema

from harness import ROOT

SCHEMA = json.loads((ROOT / "docs" / "report.schema.json").read_text())


def _closed(definition):
    closing = {"additionalProperties": False} if "properties" in definition else {}
    return {**definition, **closing}


def validate(report):
    """Unlike the published schema, this refuses a field that the schema does not describe."""
    closed = {name: _closed(definition) for name, definition in SCHEMA["$defs"].items()}
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    jsonschema.Draft202012Validator({**SCHEMA, "$defs": closed}).validate(report)
