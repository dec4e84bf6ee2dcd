"""Lists the public surface of the Encamp that is installed, as facts about subjects.

`released.yaml` is this list for the last release. After a release, make it again from the repository's root:

    python -m tests.surface.survey > tests/surface/released.yaml
"""

import dataclasses
import enum
import importlib
import inspect
import json
import os
import sys
import tempfile
import typing
from collections import defaultdict
from contextlib import chdir
from pathlib import Path
from unittest import mock

import click
import pydantic
import yaml
from click.testing import CliRunner

import encamp
from encamp import pytest_plugin
from encamp.cli.root import cli
from encamp.compat.blazar import routes as blazar
from encamp.compat.driver import routes as driver
from encamp.store.copying import Copied
from tests.server.rig import Server

REQUIRES = "requires "  # starts a fact that is a demand on the caller, where all others are offers
MODULES = ("encamp", "encamp.aio", "encamp.provider", "encamp.testing")
HANDLES = ("Environment", "Machine")  # users are given these, and never construct them
# These take a machine's keys again, which are listed once, under `machines`.
MACHINE_AGAIN = ("defaults", "fallback", "machine", "master", "node")

# Nothing is made or logged in to: one machine is there already, and the other's lease never starts.
FILE = """
name: sample
ttl: 1h
machines: {box: {provider: static, address: 127.0.0.1, ready: none}}
outputs: {address: "${machines.box.address}"}
"""
BOOKED = """
name: booked
lease: {start: "2090-01-02T09:00:00Z", for: 1h}
machines: {box: {provider: pool, ready: none}}
"""
GROUP = """
name: group
machines: {web: {provider: local, count: 1, ready: none}}
"""
PACKAGE = """
name: package
machines: {box: {provider: static, address: 127.0.0.1, ready: none}}
configure: [{package: app, hosts: box}]
"""
JSON_COMMANDS = {
    "check": "check",
    "plan": "plan",
    "up": "up",
    "status": "status",
    "list": "list",
    "events": "events",
    "output": "output",
    "extend": "extend 1h",
    "up of a group": "up -f group.yaml",
    "exec": "exec -e group all true",
    "scale": "scale -e group web=1",
    "stop": "stop -e group",
    "start": "start -e group",
    "down of a group": "down -e group",
    "up of a package": "up -f package.yaml",
    "do": "do Check -e package",
    "pool add": "pool add node",
    "pool set": "pool set node rack=1",
    "pool import": "pool import hosts.csv",
    "pool list": "pool list",
    "pool when": "pool when --for 1h",
    "pool maintenance": "pool maintenance node --for 1h",
    "pool rules": "pool rules --owner alice max_length=1d",
    "up of a lease": "up -f booked.yaml",
    "move": "move 2090-01-03T09:00:00Z -e booked",
    "pool calendar": "pool calendar",
    "down of a lease": "down -e booked",
    "pool remove": "pool remove spare",
    "token create": "token create --owner alice",
    "token list": "token list",
    "token revoke": "token revoke {id}",
    "audit": "audit",
    "doctor": "doctor",
    "down": "down",
    "gc": "gc --provider static",
    "an error": "check -f broken.yaml",
}


def survey(folder):
    """The facts of each subject. `folder` is an empty one to work in."""
    facts = defaultdict(set)
    environ = {name: value for name, value in os.environ.items() if not name.startswith("ENCAMP_")}
    environ.update(ENCAMP_HOME=str(folder / "state"), XDG_CONFIG_HOME=str(folder / "config"))
    (folder / "encamp.yaml").write_text(FILE)
    (folder / "booked.yaml").write_text(BOOKED)
    (folder / "group.yaml").write_text(GROUP)
    (folder / "package.yaml").write_text(PACKAGE)
    (folder / "app").mkdir()
    (folder / "app/Check.yaml").write_text("- {hosts: all, gather_facts: false, tasks: []}\n")
    (folder / "broken.yaml").write_text("machines: {box: {colour: red}}\n")
    (folder / "hosts.csv").write_text("name,rack\nspare,2\n")
    with mock.patch.dict(os.environ, environ, clear=True), chdir(folder):
        _python(facts)
        _instances(facts)
        _command(facts, "encamp", cli)
        _pytest(facts)
        _printed_json(facts)
        schema = json.loads(_run("schema").stdout)
        _schema(facts, "file", schema, schema)
        _routes(facts, folder)
        _compatible_routes(facts)
    return dict(facts)


def breaks(released, today):
    """What a program written against `released` would miss in `today`, or newly be asked for."""
    found = []
    for subject, facts in released.items():
        now = today.get(subject, set())
        found += [f"{subject}: lost `{fact}`" for fact in set(facts) - now if not fact.startswith(REQUIRES)]
        found += [f"{subject}: now {fact}" for fact in now - set(facts) if fact.startswith(REQUIRES)]
    return sorted(found)


def _python(facts):
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            facts[f"python {module.__name__}"].add(name)
            subject, value = f"python {module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(value):
                _class(facts, subject, value)
            elif inspect.isfunction(value):
                _signature(facts, subject, value)


def _class(facts, subject, cls):
    public_names = {name for module in MODULES for name in importlib.import_module(module).__all__}
    facts[subject].update(f"is a {base.__name__}" for base in cls.__mro__[1:] if base.__name__ in public_names)
    facts[subject].update(f"{REQUIRES}overriding {name}" for name in getattr(cls, "__abstractmethods__", ()))
    if issubclass(cls, pydantic.BaseModel):
        _model(facts, subject, cls)
        return
    if issubclass(cls, enum.Enum):
        facts[subject].update(f"{member.name}={member.value}" for member in cls)
        return
    if dataclasses.is_dataclass(cls):
        facts[subject].update(field.name for field in dataclasses.fields(cls))
    if inspect.isfunction(cls.__init__) and cls.__name__ not in HANDLES and typing.Protocol not in cls.__bases__:
        _signature(facts, subject, cls.__init__)
    for base in (base for base in cls.__mro__ if base.__module__.startswith("encamp")):
        facts[subject].update(name for name in inspect.get_annotations(base) if not name.startswith("_"))
        for name in vars(base):
            if not name.startswith("_") or name in ("__enter__", "__aenter__"):
                _member(facts, subject, name, getattr(cls, name))


def _member(facts, subject, name, value):
    facts[subject].add(name)
    if inspect.isfunction(value) and not name.startswith("test_"):
        _signature(facts, f"{subject}.{name}", value)
    elif name.isupper() or name == "exit_code":  # labels and exit codes
        facts[subject].add(f"{name}={value}")


def _model(facts, subject, model):
    for name, field in model.model_fields.items():
        facts[subject].add(name)
        for inner in _models_in(field.annotation):
            _model(facts, f"{subject}.{name}", inner)


def _models_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel):
        return [annotation]
    return [model for argument in typing.get_args(annotation) for model in _models_in(argument)]


def _signature(facts, subject, function):
    found = facts[f"{subject}()"]
    found.add("async" if inspect.iscoroutinefunction(function) else "plain")
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters, 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            found.add(each.kind.description)
            continue
        found.add(each.name)
        if each.kind != each.KEYWORD_ONLY:
            found.add(f"{each.name} at {position}")
        found.add(REQUIRES + each.name if each.default is each.empty else f"{each.name}={each.default!r}")


def _instances(facts):
    """Attributes that only an object has."""
    with encamp.up(name="handle") as environment:
        twin = encamp.aio.attach("handle")
        samples = {
            "encamp.Environment": environment,
            "encamp.Machine": environment.machines["box"],
            "encamp.aio.Environment": twin,
            "encamp.aio.Machine": twin.machines["box"],
            "encamp.InputError": encamp.InputError("wrong"),
            "encamp.NoCapacityError": encamp.NoCapacityError("full"),
            "encamp.CommandError": encamp.CommandError("box", "false", 1, "", ""),
            "encamp.provider.SettingError": encamp.provider.SettingError("image", "wrong"),
            "encamp.provider.TransientError": encamp.provider.TransientError("busy"),
        }
        for name, sample in samples.items():
            inherited = dir(Exception)
            facts[f"python {name}"].update(each for each in dir(sample) if each[0] != "_" and each not in inherited)


def _command(facts, subject, command):
    found, context = facts[f"command {subject}"], click.Context(command)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for parameter in command.params:
        is_argument = parameter in arguments
        names = [f"argument {arguments.index(parameter) + 1}"] if is_argument else parameter.opts
        for name in (*names, *parameter.secondary_opts):
            found.add(name if is_argument or parameter.is_flag or parameter.count else f"{name} VALUE")
        if parameter.required:
            found.add(REQUIRES + names[0])
        if parameter.multiple or parameter.nargs == -1:
            found.add(f"{names[0]} repeats")
        if parameter.envvar:
            found.add(f"{names[0]} from ${parameter.envvar}")
        found.update(f"{names[0]} {choice}" for choice in getattr(parameter.type, "choices", ()))
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            found.add(name)
            _command(facts, f"{subject} {name}", command.get_command(context, name))


def _pytest(facts):
    parser = mock.Mock()
    pytest_plugin.pytest_addoption(parser)
    facts["pytest options"].update(name for call in parser.getgroup().addoption.call_args_list for name in call.args)
    facts["pytest settings"].update(call.args[0] for call in parser.addini.call_args_list)
    for value in vars(pytest_plugin).values():
        if type(value).__name__ == "FixtureFunctionDefinition":
            facts["pytest fixtures"].add(value.name)


def _run(*arguments):
    return CliRunner().invoke(cli, arguments, prog_name="encamp", catch_exceptions=False)


def _printed_json(facts):
    printed = {}
    for name, line in JSON_COMMANDS.items():
        result = _run(*line.format_map(printed.get("token create", {})).split(), "--json")
        printed[name] = json.loads(result.stdout)
        facts[f"json of {name}"].add(f"exits with {result.exit_code}")
        _keys(facts, f"json of {name}", printed[name])
    # It takes a PostgreSQL to run, and prints this class as it is.
    facts["json of copy-state"].update(field.name for field in dataclasses.fields(Copied))


def _keys(facts, subject, value):
    if isinstance(value, list):
        facts[subject].add("is a list")
        for item in value:
            _keys(facts, subject, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            facts[subject].add(key)
            _keys(facts, f"{subject}.{key}", item)


def _schema(facts, subject, schema, document, *, is_input=True, within=()):
    """Notes the keys and the listed values of a JSON Schema. `within` has the references on the way to it."""
    if not isinstance(schema, dict) or schema.get("$ref") in within:
        return
    if "$ref" in schema:
        target, within = document, (*within, schema["$ref"])
        for part in schema["$ref"].split("/")[1:]:
            target = target[part]
        _schema(facts, subject, target, document, is_input=is_input, within=within)
    for form in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ()), schema.get("items")):
        _schema(facts, subject, form, document, is_input=is_input, within=within)
    _schema(facts, f"{subject}.*", schema.get("additionalProperties"), document, is_input=is_input, within=within)
    for value in schema.get("enum", ()):
        facts[subject].add(f"may be {value}")
    properties = schema.get("properties", {})
    for tag in ("type", "action"):  # these tell one form of an object from another
        if "const" in properties.get(tag, {}):
            subject += f"({properties[tag]['const']})"
    for key, inner in properties.items():
        facts[subject].add(key)
        if is_input and key in schema.get("required", ()):
            facts[subject].add(REQUIRES + key)
        if not (subject.startswith("file") and key in MACHINE_AGAIN):
            _schema(facts, f"{subject}.{key}", inner, document, is_input=is_input, within=within)


def _routes(facts, folder):
    with Server(folder / "server") as server:
        document = server.caller("alice").get("openapi.json")
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            subject = f"route {method.upper()} {path}"
            for parameter in route.get("parameters", ()):
                name = f"{parameter['in']} {parameter['name']}"
                facts[subject].update([name, REQUIRES + name] if parameter.get("required") else [name])
            body = route.get("requestBody", {})
            if body.get("required"):
                facts[subject].add(f"{REQUIRES}a body")
            for content in body.get("content", {}).values():
                _schema(facts, f"{subject} body", content.get("schema"), document)
            for status, answer in route["responses"].items():
                # Every route fails in the same shape, so that is listed once.
                shape = f"{subject} answer" if status.startswith("2") else "route failure"
                if status.startswith("2"):
                    facts[subject].add(f"answers {status}")
                for content in answer.get("content", {}).values():
                    _schema(facts, shape, content.get("schema"), document, is_input=False)


def _compatible_routes(facts):
    """Blazar's and the resource driver's routes, which are in no specification."""
    for route in blazar.router(None).routes:
        facts["blazar routes"].update(f"{method} {route.path}" for method in route.methods)
    facts["driver names"].update(driver.DRIVERS)
    for route in driver.application(None, None, is_open=True).router.routes():
        facts["driver routes"].add(f"{route.method} {route.resource.canonical}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        surface = {subject: sorted(facts) for subject, facts in survey(Path(scratch)).items()}
    print(f"# The public surface of Encamp {encamp.__version__}, made by survey.py. Do not edit it by hand.")
    yaml.safe_dump(surface, sys.stdout, default_flow_style=None, width=120)
