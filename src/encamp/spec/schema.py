"""The file's JSON Schema, for editors. It is made from the models that check the file."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from encamp.declarations import SECTIONS
from encamp.errors import InputError
from encamp.spec.catalog import Catalog
from encamp.spec.clusters import Cluster
from encamp.spec.images import Image
from encamp.spec.manifest import Header
from encamp.spec.steps import Step
from encamp.values import Settings

_REFERENCE = {"type": "string", "pattern": r"\$\{"}
_EMPTY = {"type": "null"}
_SCALAR = {"type": ["string", "number"]}
_SHORT_FORMS = ("Interface", "Disk", "Port", "Rule", "Content")


class _Lenient(GenerateJsonSchema):
    """Allows what the reader does: a reference for any value, and one item for a list."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def get_default_value(self, schema: Any) -> Any:
        default = super().get_default_value(schema)
        return f"{default:g}s" if isinstance(default, float) else default

    def model_field_schema(self, schema: Any) -> dict[str, Any]:
        inner = super().model_field_schema(schema)
        notes = {key: inner.pop(key) for key in ("default",) if inner.get(key) is not None}
        inner.pop("default", None)
        if inner.get("type") in (_SCALAR["type"], ["string", "number", "boolean"]):
            return {**inner, **notes}
        return {"anyOf": [*inner.get("anyOf", [inner]), _REFERENCE, _EMPTY], **notes}

    def tuple_schema(self, schema: Any) -> dict[str, Any]:
        listed = super().tuple_schema(schema)
        return {"anyOf": [listed, listed["items"]]}


def json_schema(catalog: Catalog) -> dict[str, Any]:
    providers = {}
    for name in catalog.types:
        with suppress(InputError):  # its extra is not installed
            providers[name] = catalog.provider_class(name)
    models: list[type[Settings]] = [Header, Step, Cluster, Image, *(model for _, model in SECTIONS.values())]
    for provider in providers.values():
        models += [provider.Options, *(kind.Options for kind in provider.kinds.values())]
    found, top = models_json_schema([(model, "validation") for model in models], schema_generator=_Lenient)
    definitions = top["$defs"]

    def defined(model: type[Settings]) -> dict[str, Any]:
        definition: dict[str, Any] = definitions[found[model, "validation"]["$ref"].rpartition("/")[2]]
        return definition

    def by_name(entry: dict[str, Any]) -> dict[str, Any]:
        return {"type": ["object", "null"], "additionalProperties": {"anyOf": [entry, _EMPTY]}}

    header, machine = defined(Header), {"$ref": "#/$defs/Machine"}
    for section, (kind, model) in SECTIONS.items():
        header["properties"][section] = by_name(found[model, "validation"])
        for name in catalog.types:
            own = providers[name].kinds.get(kind) if name in providers else None
            defined(model)["properties"][name] = found[own.Options, "validation"] if own else {"type": "object"}
    sites = [
        {**options, "properties": {**options["properties"], "type": {"const": name}, "defaults": machine}}
        for name, options in ((name, defined(provider.Options)) for name, provider in providers.items())
    ]
    sites += [
        {"properties": {"type": {"const": name}}, "required": ["type"]}
        for name in catalog.types
        if name not in providers
    ]
    header["properties"].update(
        providers=by_name({"anyOf": sites}),
        clusters=by_name(found[Cluster, "validation"]),
        images=by_name(found[Image, "validation"]),
        defaults={"anyOf": [machine, _EMPTY]},
        configure={"type": ["array", "null"], "items": found[Step, "validation"]},
    )
    definitions["Machine"]["properties"]["fallback"]["anyOf"] = [
        {"type": "array", "items": machine},
        _REFERENCE,
        _EMPTY,
    ]
    for part in ("machine", "master", "node"):
        definitions["Cluster"]["properties"][part]["anyOf"] = [machine, _EMPTY]
    image = definitions["Image"]["properties"]
    image.update(definitions["Machine"]["properties"], configure=header["properties"]["configure"])
    for name in _SHORT_FORMS:
        definitions[name] = {"anyOf": [definitions[name], _SCALAR]}
    del definitions["Header"]
    about = {"title": "encamp.yaml", "description": "Machines, networks and volumes for Encamp to make."}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **header, **about, "$defs": definitions}
