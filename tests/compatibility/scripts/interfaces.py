"""Prints the public names of whichever htmedic is on the path. Sets are objects, so that they can gain members."""

import argparse
import dataclasses
import inspect
import json
import sys
from pathlib import Path

import click
import yaml

import htmedic
from htmedic.cli import htmedic as main_command
from htmedic.console.app import make_app
from htmedic.console.settings import ConsoleSettings
from htmedic.policy.model import Policy
from htmedic_agent.cli import _parser as agent_parser
from htmedic_agent.config import AgentConfig

ROOT = Path(htmedic.__file__).parents[2]

if sys.argv[1] == "release":
    from htmedic.export.metrics import JOB_METRICS, NODE_METRICS

    from htmedic.control.settings import Settings

    SERIES = [(*each, bit) for metrics in (JOB_METRICS, NODE_METRICS) for bit, each in enumerate(metrics)]
else:
    from htmedic.export.series import JOB_SERIES, NODE_SERIES
    from htmedic.settings import Settings

    SERIES = [*JOB_SERIES, *NODE_SERIES]


def click_command(command):
    found = {}
    for parameter in command.params:
        facts = {
            "flag": getattr(parameter, "is_flag", False),
            "many": parameter.multiple,
            "words": parameter.nargs,
            "choices": dict.fromkeys(getattr(parameter.type, "choices", ())),
            "default": parameter.default if isinstance(parameter.default, str | int | float) else None,
        }
        found |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], facts)
    found["required"] = [parameter.opts[0] for parameter in command.params if parameter.required]
    if isinstance(command, click.Group):
        context = click.Context(command)
        found |= {name: click_command(command.get_command(context, name)) for name in command.list_commands(context)}
    return found


def argparse_command(parser):
    found = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            found |= {name: argparse_command(each) for name, each in action.choices.items()}
        else:
            found |= dict.fromkeys(action.option_strings or [action.dest], action.nargs)
    return found


def accepted(schema, root):
    """The keys, defaults and choices of a JSON schema."""
    for step in schema.get("$ref", "#").split("/")[1:]:
        schema = (root if step in ("$defs", "components") else schema)[step]
    found = {name: accepted(each, root) for name, each in schema.get("properties", {}).items()}
    found |= dict.fromkeys(schema.get("enum", ()))
    for part in (*schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        found |= accepted(part, root)
    if isinstance(schema.get("default"), str | int | float):
        found["(default)"] = schema["default"]
    return found | {"(required)": schema.get("required", [])} if "properties" in schema else found


def routes():
    app = make_app(ConsoleSettings(state_dir="unused"), None)
    while not hasattr(app, "openapi"):
        app = getattr(app, "app", None) or app._app
    document, found = app.openapi(), {}
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            body = route.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            found[f"{method} {path}"] = {
                "operation": route["operationId"],
                "parameters": {
                    each["name"]: accepted(each["schema"], document) for each in route.get("parameters", ())
                },
                "body": accepted(body, document),
            }
    return found


def settings(model):
    schema = model.model_json_schema()
    return accepted(schema, schema)


def exported(thing):
    if inspect.isclass(thing):
        own = {name: each for name, each in vars(thing).items() if name == "__init__" or not name.startswith("_")}
        return {name: exported(each) for name, each in own.items()}
    if inspect.isfunction(thing):
        parameters = enumerate(inspect.signature(thing).parameters.values())
        return {each.name: [place, each.kind.name, repr(each.default)] for place, each in parameters}
    return None


def ansible():
    found = {path.name: None for path in (ROOT / "ansible").glob("*.yml")}
    for role in (ROOT / "ansible" / "roles").iterdir():
        entries = yaml.safe_load((role / "meta" / "argument_specs.yml").read_text())["argument_specs"]
        found[role.name] = {
            "defaults": yaml.safe_load((role / "defaults" / "main.yml").read_text()),
            "options": {name: dict.fromkeys(entry.get("options", ())) for name, entry in entries.items()},
        }
    return found


print(
    json.dumps(
        {
            "root": str(ROOT),
            "commands": {"htmedic": click_command(main_command), "htmedic-agent": argparse_command(agent_parser())},
            "routes": routes(),
            "settings": {
                "controller": settings(Settings),
                "policy": settings(Policy),
                "agent": {each.name: str(each.default) for each in dataclasses.fields(AgentConfig)},
            },
            "ansible": ansible(),
            "remote write": {name: rest for name, *rest in SERIES},
            "exports": {name: exported(getattr(htmedic, name)) for name in htmedic.__all__},
        }
    )
)
