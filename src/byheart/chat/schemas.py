"""What the grammars need to know of a JSON Schema."""

import json
from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any]

ALL_TYPES = frozenset({"string", "number", "integer", "boolean", "null", "array", "object"})
_DEFINITIONS = ("$defs", "definitions")
_OPENING = {"additionalProperties", "patternProperties", "minProperties", "anyOf", "oneOf", "$ref"}
_DEEPEST = 8  # references may run in a circle


def closed(schema: Schema) -> Schema:
    """Forbid the properties that `schema` does not list. Small models would invent them without end."""
    return schema if '"allOf"' in json.dumps(schema) else dict(_closed(schema))


def _closed(node: Any) -> Any:
    if not isinstance(node, Mapping):
        return node
    node = dict(node)
    for key in ("properties", *_DEFINITIONS):
        if isinstance(node.get(key), Mapping):
            node[key] = {name: _closed(child) for name, child in node[key].items()}
    if "items" in node:
        node["items"] = _closed(node["items"])
    if "properties" not in node and isinstance(node.get("anyOf"), list):
        node["anyOf"] = [_closed(child) for child in node["anyOf"]]
    if (listed := _properties(node)) and not node.keys() & _OPENING and all(n in listed for n in required(node)):
        node["additionalProperties"] = False
    return node


def required(schema: Schema) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def parameter_schemas(schema: Schema) -> dict[str, Schema]:
    """Each property's schema, with the definitions that it may refer to."""
    shared = {key: schema[key] for key in _DEFINITIONS if key in schema}
    return {name: {**shared, **(s if isinstance(s, Mapping) else {})} for name, s in _properties(schema).items()}


def types_of(schema: Schema) -> set[str]:
    """The JSON types that `schema` may allow."""
    types: set[str] = set()
    nodes: list[Any] = [schema]
    for _ in range(_DEEPEST):
        nodes, level = [], {id(node): node for node in nodes if isinstance(node, Mapping)}
        for node in level.values():
            if isinstance(kind := node.get("type"), str | list):
                types |= {kind} if isinstance(kind, str) else set(map(str, kind))
            elif isinstance(choices := node.get("anyOf") or node.get("oneOf"), list):
                nodes += choices
            elif len(path := str(node.get("$ref")).split("/")) == 3 and isinstance(schema.get(path[1]), Mapping):
                nodes.append(schema[path[1]].get(path[2]))
            else:
                types |= {"string"} if string_choices(node) else ALL_TYPES
    return types | {"integer"} if "number" in types else types


def string_choices(schema: Schema) -> list[str]:
    """The values of an enum that has only strings."""
    choices = schema.get("enum", [schema.get("const")])
    return choices if isinstance(choices, list) and all(isinstance(choice, str) for choice in choices) else []


def _properties(schema: Schema) -> Schema:
    listed = schema.get("properties")
    return listed if isinstance(listed, Mapping) else {}
