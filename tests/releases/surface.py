"""The public surface, as one line for each thing that a user's program or mesh may rely on."""

import inspect
from enum import Enum
from typing import get_type_hints

import typer

import dmesh_dagster
from dmesh_dagster import defs
from dmesh_dagster.catalog.exports.prometheus import GAUGES
from dmesh_dagster.changes.decisions import DecisionFile
from dmesh_dagster.changes.rules import RULES
from dmesh_dagster.cli.app import build_app
from dmesh_dagster.governance.policies import POLICIES
from dmesh_dagster.mesh.settings.files import DomainFile, MeshFile, TeamFile

FILES = {"mesh": MeshFile, "team": TeamFile, "domain": DomainFile, "decision": DecisionFile}
PRIVATE_FIELDS = {"audit .entries[].details"}


def declared():
    lines = set(_command_lines(typer.main.get_command(build_app()), "dmesh"))
    for name, model in FILES.items():
        schema = model.model_json_schema()
        lines |= {f"{name} file {line}" for line in _key_lines(schema, schema.get("$defs"), "")}
    for module in (dmesh_dagster, defs):
        for name in module.__all__:
            lines |= set(_python_lines(f"{module.__name__}.{name}", getattr(module, name)))
    named = {"policy": POLICIES, "change rule": RULES, "gauge": GAUGES}
    return lines | {f"{kind} {name}" for kind, names in named.items() for name in names}


def json_fields(printed):
    """`printed` holds each command's outputs."""
    return {
        f"json {line}"
        for command, outputs in printed.items()
        for output in outputs
        for line in _field_lines(output, f"{command} ")
    }


def _command_lines(command, path):
    yield path
    types = get_type_hints(inspect.unwrap(command.callback)) if command.callback else {}
    for position, parameter in enumerate(command.params):
        options = [option for option in parameter.opts if option.startswith("--")]
        for name in options or [f"argument {position + 1}"]:
            yield f"{path} {name}"
            if not parameter.required:
                yield f"{path} {name} is optional"
            if isinstance(kind := types.get(parameter.name), type) and issubclass(kind, Enum):
                yield from (f"{path} {name} = {choice.value}" for choice in kind)
    for name, child in getattr(command, "commands", {}).items():
        yield from _command_lines(child, f"{path} {name}")


def _key_lines(schema, definitions, path):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for choice in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{path} = {choice}"
    for branch in schema.get("anyOf", ()):
        yield from _key_lines(branch, definitions, path)
    for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(keyword), dict):
            yield from _key_lines(schema[keyword], definitions, path + step)
    for key, part in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        if key not in schema.get("required", ()):
            yield f"{path}.{key} is optional"
        yield from _key_lines(part, definitions, f"{path}.{key}")


def _python_lines(name, value):
    yield name
    if not inspect.isfunction(value):
        return
    for position, parameter in enumerate(inspect.signature(value).parameters.values()):
        yield f"{name}({parameter.name})"
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name}({parameter.name}) is argument {position + 1}"
        if parameter.default is not parameter.empty:
            yield f"{name}({parameter.name}) is optional"


def _field_lines(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _field_lines(item, f"{path}[]")
    elif isinstance(value, dict) and path not in PRIVATE_FIELDS:
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _field_lines(item, f"{path}.{key}")
