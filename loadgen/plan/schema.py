"""The JSON Schema of a plan as people write it, for editors."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from loadgen.plan import model
from loadgen.plan.objectives import PERCENTILE_KEY
from loadgen.plan.section import Section


def plan_schema() -> dict[str, Any]:
    schema = model.Plan.model_json_schema()
    definitions = schema.pop("$defs")
    definitions["Slo"]["properties"]["percentiles"].pop("propertyNames", None)
    definitions["Slo"]["patternProperties"] = {
        PERCENTILE_KEY: {"type": "string", "pattern": r"^\s*\.?\d.*[A-Za-z]\s*$", "examples": ["250ms"]}
    }
    workload = schema["properties"]["workload"]
    workload["anyOf"] = [{"type": workload.pop("type"), "items": workload["items"]}, workload.pop("items")]
    schema = _as_written(model.Plan, schema)
    schema["properties"]["$schema"] = {"type": "string", "description": "Where editors find this schema."}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "mcp-loadgen plan",
        "$defs": {name: _as_written(getattr(model, name), definition) for name, definition in definitions.items()},
    }


def _as_written(section: type[Section], schema: dict[str, Any]) -> dict[str, Any]:
    """Add the descriptions and the short form, and let any optional key be left empty."""
    descriptions = _descriptions(section)
    for name, field in schema["properties"].items():
        field.pop("title", None)
        default = field.pop("default", None)
        forms = [form for form in field.get("anyOf", [field]) if form != {"type": "null"}]
        for form in forms:
            # Bounds on the parsed value, which pydantic passes on under its own names.
            for bound in ("ge", "le"):
                form.pop(bound, None)
        schema["properties"][name] = {
            "description": descriptions.get(name) or _section_description(forms[0]),
            "anyOf": forms if name in schema.get("required", ()) else [*forms, {"type": "null"}],
            **({"default": default} if isinstance(default, str | int | float) else {}),
        }
    if section.short_form is None:
        return schema
    return {"description": schema.pop("description"), "anyOf": [schema, section.short_form]}


def _section_description(reference: dict[str, str]) -> str | None:
    return inspect.getdoc(getattr(model, reference["$ref"].rpartition("/")[2]))


def _descriptions(section: type[Section]) -> dict[str, str]:
    """Each field's docstring. Pydantic can read them too, but would do so at the start of every run."""
    body = next(node.body for node in ast.parse(inspect.getsource(section)).body if isinstance(node, ast.ClassDef))
    return {
        (section.model_fields[name].alias or name): ast.literal_eval(after.value)
        for field, after in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
        if (name := ast.unparse(field.target)) in section.model_fields
    }
