"""All that users may rely on is listed in surface.txt, which `python -m tests.release.test_surface` writes.

A released line is never removed or changed. A new one is a promise for ever, so it is added on purpose.
"""

import ast
import dataclasses
import inspect
import tempfile
from pathlib import Path

import typer

import byheart
from byheart import api, cli
from byheart.pages.formats import NAMED
from byheart.protocol import Source, Timings, Usage
from byheart.server.app import ROUTES, make_app
from byheart.settings import Role, Settings
from tests import tiny

LIST = Path(__file__).with_name("surface.txt")
REACHED = (api.Memories, Source, Timings, Usage)  # from the attributes of public classes
PROTOCOLS = ("__init__", "__enter__", "__next__", "__str__")


def library(model):
    for made in (model, byheart.WindowError(2, 1)):
        yield from (f"attribute {type(made).__name__}.{name}" for name in vars(made) if is_public(name))
    for thing in (*(getattr(byheart, name) for name in byheart.__all__), *REACHED):
        yield from members(thing) if inspect.isclass(thing) else [f"def {thing.__name__}{signature(thing)}"]
    yield from (f"option {name}" for name in api.Model.ask.__kwdefaults__)
    # From its source, which needs no PyTorch.
    source = Path(byheart.__file__).parent / "engines" / "transformers" / "cache.py"
    [cache] = [node for node in ast.parse(source.read_text("utf-8")).body if getattr(node, "name", "") == "PageCache"]
    for method in cache.body:
        if isinstance(method, ast.FunctionDef) and is_public(method.name):
            for argument in ast.walk(method.args):
                argument.annotation = None
            yield f"def transformers.PageCache.{method.name}({ast.unparse(method.args)})"


def members(kind):
    name, is_record = kind.__name__, dataclasses.is_dataclass(kind)
    yield f"class {name}({', '.join(base.__name__ for base in kind.__bases__)})"
    yield from (f"attribute {name}.{field.name}" for field in (dataclasses.fields(kind) if is_record else ()))
    for key, member in vars(kind).items():
        # Only errors are made by users. The others come from `load`.
        if is_public(key) and (key != "__init__" or issubclass(kind, Exception)):
            if inspect.isfunction(member):
                yield f"def {name}.{key}{signature(member)}"
            elif isinstance(member, property):
                yield f"attribute {name}.{key}"


def is_public(name):
    return not name.startswith("_") or name in PROTOCOLS


def signature(function):
    """Without annotations, which each Python spells in its own way."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def commands(command, name="byheart"):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    words = [(each.name.upper() + "..." * (each.nargs < 0), each.required) for each in arguments]
    yield " ".join(["command", name, *(word if required else f"[{word}]" for word, required in words)])
    for option in (each for each in command.params if each not in arguments):
        form = " VALUE" * (not option.is_flag) + "..." * option.multiple + " (required)" * option.required
        default = "" if option.default is None or option.default is False else f" = {option.default}"
        yield from (f"flag {name} {flag}{form}{default}" for flag in (*option.opts, *option.secondary_opts))
        yield from [f"variable {option.envvar}"] if option.envvar else []
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


def settings():
    for prefix, table in (("", Settings), ("roles.NAME.", Role)):
        for name, field in table.model_fields.items():
            if name == "name":  # a role's is that of its table
                continue
            has_default = not (field.is_required() or field.default_factory or field.default is None)
            yield f"setting {prefix}{name}" + f" = {field.default!r}" * has_default
    yield from (f"pages {name}" for name in NAMED)


def routes():
    for router in (make_app(None, None), *(module.router for module in ROUTES)):
        for route in router.routes:
            yield from (f"route {method} {route.path_format}" for method in getattr(route, "methods", None) or ())


def fields(value, path):
    """The names in some JSON, at every depth."""
    if isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}[]")
    for key, item in value.items() if isinstance(value, dict) else ():
        yield f"{path}.{key}"
        yield from fields(item, f"{path}.{key}")


def surface(model):
    answer = model.ask("Where is the xylophone?", texts="The xylophone is in the attic.", max_tokens=2)
    listed = [library(model), commands(typer.main.get_command(cli.app)), settings(), routes()]
    return {line for lines in (*listed, fields(answer.to_dict(), "json ask")) for line in lines}


def test_the_surface_is_the_listed_one(model):
    listed, found = set(LIST.read_text("utf-8").splitlines()), surface(model)
    assert sorted(listed - found) == [], "These are gone or changed, which breaks those who use them."
    assert sorted(found - listed) == [], __doc__


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, byheart.load(tiny.gguf(Path(home, "tiny.gguf")), home=home) as loaded:
        LIST.write_text("".join(f"{line}\n" for line in sorted(surface(loaded))), "utf-8")
