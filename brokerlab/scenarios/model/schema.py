"""The scenario file's JSON Schema, which lets an editor complete and check one."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from brokerlab.formats import units
from brokerlab.formats.documents import Model
from brokerlab.scenarios.model.scenario import scenario_model
from brokerlab.scenarios.model.section import Section

# Each quantity, and the bare numbers that it takes.
_QUANTITIES: list[tuple[object, JsonSchemaValue]] = [
    (units.Seconds, {"const": 0}),
    (units.BitsPerSecond, {"const": 0}),
    (units.Share, {"const": 0}),
    (units.Bytes, {"type": "integer"}),
    (units.Metres, {"type": "number"}),
]


class _AsWritten(GenerateJsonSchema):
    """Describes quantities as a file spells them, with a unit, and not as the numbers they are."""

    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        parser = schema["function"]["function"]
        for quantity, bare in _QUANTITIES:
            if parser == get_args(quantity)[1].func:
                return {"anyOf": [{"type": "string", "pattern": r"^[\d.]+ *\S*$"}, bare]}
        return super().function_before_schema(schema)

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        """We read `[sleep, 10]` as two words, where an editor sees a number."""
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        # A quantity's bounds would come out under pydantic's own names, which JSON Schema lacks.
        described = super().generate_inner(schema)
        for bound in ("ge", "gt", "le", "lt"):
            described.pop(bound, None)
        return described

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema(*sections: type[Section]) -> dict[str, Any]:
    scenario = scenario_model(*sections)
    plans, workloads = scenario.topology_kinds, scenario.workload_kinds
    models: list[type[Model]] = [scenario, *plans.values(), *workloads.values()]
    _, schema = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_AsWritten
    )
    definitions: dict[str, dict[str, Any]] = schema["$defs"]

    def either(kinds: Mapping[str, type[Model]]) -> dict[str, Any]:
        for kind, model in kinds.items():
            definitions[model.__name__]["properties"]["kind"] = {"const": kind}
        return {"anyOf": [{"$ref": f"#/$defs/{model.__name__}"} for model in kinds.values()]}

    definitions["Plan"] = either(plans)
    definitions["Workload"] = either(workloads)
    dialect = {"$schema": GenerateJsonSchema.schema_dialect}
    return dialect | definitions.pop("Scenario") | {"$defs": definitions}
