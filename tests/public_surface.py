"""Describes tfio's public surface. `python -m tests.public_surface` rewrites the two results.

They are tests/public_surface.txt, with one line for each thing that a program can depend on, and
docs/reference.md, which is made from the docstrings.
"""

import ast
import dataclasses
import enum
import functools
import importlib
import inspect
import re
import sys
import tempfile
import textwrap
from pathlib import Path

import click
import numpy

import tfio
from tests.cli.running import run
from tests.tools.models import make_model
from tfio.cli.main import _tfio as root_command
from tfio.core.registry import REGISTRY
from tfio.plugin import HOST_SETTINGS, Filesystem

ROOT = Path(__file__).parent.parent
SURFACE, REFERENCE = ROOT / "tests" / "public_surface.txt", ROOT / "docs" / "reference.md"
COMMAND = "python -m tests.public_surface"
MODULES = ("tfio", "tfio.plugin", "tfio_plugins.adapters", "tfio_plugins.objects")
RETURNED = "Returned types"
_SCHEMES_WITH_SETTINGS = ("s3", "gs", "az", "abfs", "http", "hdfs", "oras")
_SPECIAL_METHODS = {
    f"__{name}__" for name in ("contains", "enter", "getitem", "getitems", "iter", "len", "sub")
}
_JSON_COMMANDS = (
    "inspect {0}/a",
    "inspect {0}/model",
    "inspect {0}/records",
    "index {0}/records",
    "verify {0}/a",
    "verify {0}/damaged",
    "verify {0}/records",
    "diff {0}/a {0}/b",
    "ls {0}",
    "cp {0}/a {0}/copy",
    "convert {0}/a {0}/a.safetensors",
    "plugins",
    "config http",
)


@dataclasses.dataclass
class Name:
    """A public name. A field or a constant has no `value` to inspect, and its `doc` is optional."""

    name: str
    value: object = None
    doc: str = ""
    annotation: str = ""
    default: str = ""
    members: list["Name"] = dataclasses.field(default_factory=list)


def _is_ours(value):
    return inspect.isclass(value) and value.__module__.startswith("tfio")


def _is_public(name):
    return not name.startswith("_") or name in _SPECIAL_METHODS


def _fields(cls):
    """The class's attributes, from its source: a string after one documents it."""
    body = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0].body
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign):
            target, annotation = node.target, ast.unparse(node.annotation)
        elif isinstance(node, ast.Assign):
            target, annotation = node.targets[0], ""
        else:
            continue
        doc = inspect.cleandoc(following.value.value) if isinstance(following, ast.Expr) else ""
        default = getattr(cls, ast.unparse(target), None)
        shown = repr(str(default)) if isinstance(default, enum.Enum) else ""
        yield Name(ast.unparse(target), None, doc, annotation, shown)
    for method in body:
        if isinstance(method, ast.FunctionDef) and method.name == "__init__":
            for node in ast.walk(method):
                stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
                if stored and ast.unparse(node.value) == "self":
                    yield Name(node.attr)


def _members(cls):
    found = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        if base is tfio.Error and cls is not base:
            continue
        for field in _fields(base):
            if not field.name.startswith("_") and (field.annotation or field.name not in found):
                found[field.name] = field
        for name, value in vars(base).items():
            is_property = isinstance(value, property | functools.cached_property)
            if _is_public(name) and (is_property or inspect.isfunction(getattr(base, name))):
                value = value if is_property else getattr(base, name)
                found[name] = Name(name, value, inspect.cleandoc(value.__doc__ or ""))
    if Filesystem in cls.__bases__:  # Its operations are described once, under `Filesystem`.
        return [member for name, member in found.items() if name in cls.__abstractmethods__]
    return list(found.values())


def _describe(name, value):
    if inspect.isclass(value):
        doc = vars(value).get("__doc__") or ""
        made_up = doc.startswith(f"{value.__name__}(")  # by `dataclass`
        return Name(name, value, "" if made_up else inspect.cleandoc(doc), members=_members(value))
    if callable(value):
        return Name(name, value, inspect.getdoc(value) or "")
    return Name(name, annotation=type(value).__name__)


def _function(value):
    return inspect.unwrap(getattr(value, "fget", None) or getattr(value, "func", value))


def _returned_types(item, owner=None):
    """Our classes that are named in the annotation of a result or of a field."""
    for member in item.members:
        yield from _returned_types(member, item.value)
    if item.value is None:
        text, module = item.annotation, getattr(owner, "__module__", "builtins")
    else:
        function = _function(item.value)
        text, module = str(function.__annotations__.get("return", "")), function.__module__
    for dotted in re.findall(r"[A-Za-z_][\w.]*", text):
        value = sys.modules[module]
        for part in dotted.split("."):
            value = getattr(value, part, None)
        if _is_ours(value):
            yield value


@functools.cache
def sections():
    """The public names of each module, and then the classes that only results lead to."""
    found = {}
    for name in MODULES:
        module = importlib.import_module(name)
        found[name] = [_describe(f"{name}.{n}", getattr(module, n)) for n in sorted(module.__all__)]
    pending = [item for items in found.values() for item in items]
    seen, returned = {item.value for item in pending}, []
    for item in pending:
        for cls in _returned_types(item):
            if cls not in seen:
                seen.add(cls)
                returned.append(_describe(cls.__name__, cls))
                pending.append(returned[-1])
    return {**found, RETURNED: sorted(returned, key=lambda item: item.name)}


def undocumented():
    """The public classes, functions, methods and properties that have no docstring."""
    for item in (item for items in sections().values() for item in items):
        for prefix, named in [("", item), *((f"{item.name}.", m) for m in item.members)]:
            if named.value and not named.doc and named.name not in _SPECIAL_METHODS:
                yield prefix + named.name


class _Text(str):
    __repr__ = str.__str__


def _signature(item, *, typed):
    """What follows the name. Users construct the exported classes whose arguments are ours."""
    if item.value is None or not callable(item.value):
        kind = _function(item.value).__annotations__["return"] if item.value else item.annotation
        return (f": {kind}" if typed and kind else "") + (item.default and f" = {item.default}")
    if inspect.isclass(item.value) and not _is_constructed(item):
        return ""
    signature = inspect.signature(item.value)
    empty = signature.empty

    def annotation(given):
        return _Text(given) if typed and given is not empty else empty

    def default(given):
        return _Text("...") if " at 0x" in repr(given) else given

    parameters = [
        p.replace(annotation=annotation(p.annotation), default=default(p.default))
        for p in signature.parameters.values()
        if p.name != "self" and not p.name.startswith("_")
    ]
    result = empty if inspect.isclass(item.value) else annotation(signature.return_annotation)
    return str(signature.replace(parameters=parameters, return_annotation=result))


def _is_constructed(item):
    only_returned = ("tfio.Checkpoint", "tfio.SavedModel", "tfio.plugin.Task")
    if "." not in item.name or item.name in only_returned or issubclass(item.value, enum.Enum):
        return False
    return inspect.isfunction(item.value.__init__)


def _python_lines():
    for item in (item for items in sections().values() for item in items):
        yield item.name + _signature(item, typed=False)
        for member in item.members:
            yield f"{item.name}.{member.name}{_signature(member, typed=False)}"
        if inspect.isclass(item.value):
            for base in item.value.__bases__:
                if base is not object and not base.__name__.startswith("_"):
                    yield f"{item.name} is a {base.__name__}"


def _setting_lines():
    scopes = {name: REGISTRY.mount(name).scheme.settings for name in _SCHEMES_WITH_SETTINGS}
    for scope, settings in {"*": HOST_SETTINGS.values(), **scopes}.items():
        for setting in settings:
            yield f"setting {scope} {setting.name}"
            yield from (f"setting {scope} {setting.name} from {v}" for v in setting.variables)


def _command_lines(command=root_command, path="tfio"):
    yield f"command {path}"
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for position, argument in enumerate(arguments, 1):
        kind = ("" if argument.required else " optional") + " repeated" * (argument.nargs < 0)
        yield f"command {path} argument {position}{kind}"
    for option in (p for p in command.params if isinstance(p, click.Option)):
        for spelling in (*option.opts, *option.secondary_opts):
            yield f"command {path} {spelling}{'' if option.is_flag else ' VALUE'}"
            for choice in getattr(option.type, "choices", ()):
                yield f"command {path} {spelling} {choice}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _command_lines(command.get_command(context, name), f"{path} {name}")


def _keys(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _keys(item, f"{path}.{key}")


def _json_lines():
    """The keys that the commands print for a few small samples."""
    with tempfile.TemporaryDirectory() as root:
        ones = numpy.ones(2, "float32")
        tfio.save_checkpoint(f"{root}/a", dict.fromkeys(("value", "shape", "dtype", "a"), ones))
        others = {"value": ones * 2, "shape": ones[:1], "dtype": ones.astype(int), "b": ones}
        tfio.save_checkpoint(f"{root}/b", others)
        tfio.save_checkpoint(f"{root}/damaged", {"value": ones})
        Path(root, "damaged.data-00000-of-00001").write_bytes(bytes(ones.nbytes))
        make_model(f"{root}/model", 1)
        with tfio.RecordWriter(f"{root}/records") as writer:
            writer.write(b"record")
        for command in _JSON_COMMANDS:
            words = [word.format(root) for word in command.split()]
            yield from (f"json {words[0]} {key}" for key in _keys(run(*words, "--json").json))


def _c_lines():
    """The header's declarations. A member's position is part of the ABI."""
    header = Path(tfio.__file__).parent / "native" / "include" / "tfio_plugin.h"
    text = re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", header.read_text()).replace("\\\n", "")
    lines = re.findall(r"(?m)^#(define .*)", text)
    text = re.sub(r'(?m)^(#.*|extern "C" \{|\})$', "", text)
    block = r"(?:typedef )?(struct|enum) ?(\w*) ?\{([^}]*)\} ?(\w*);"
    for kind, tag, body, name in re.findall(block, text):
        members = filter(str.strip, body.split(";" if kind == "struct" else ","))
        lines += [f"{kind} {name or tag} {i:02} {member}" for i, member in enumerate(members)]
    lines += filter(str.strip, re.sub(block, "", text).split(";"))
    return ["c " + " ".join(line.split()) for line in lines]


def surface():
    groups = _python_lines(), _setting_lines(), _command_lines(), _json_lines(), _c_lines()
    return "".join(f"{line}\n" for group in groups for line in sorted(set(group)))


def _markdown(doc):
    """A docstring, with its `Args:` and `Raises:` sections as lists and its example as code."""
    paragraphs = []
    for paragraph in re.split(r"\n\n(?=\S)", doc):
        title, _, body = paragraph.partition("\n")
        if re.fullmatch(r"\w+:", title):
            body = textwrap.dedent(body)
            if title.startswith("Example"):
                body = f"```py\n{body}\n```"
            elif title in ("Args:", "Raises:", "Attributes:"):
                body = re.sub(r"(?m)^(\S[^:\n]*):", r"- `\1`:", body)
            paragraph = f"{title}\n\n{body}"
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def reference():
    parts = ["# Reference", f"Every public name. `{COMMAND}` makes this page from the docstrings."]
    for title, items in sections().items():
        parts.append(f"## {title}")
        for item in items:
            short = item.name.rpartition(".")[2]
            parts += [f"### {item.name}", f"`{short}{_signature(item, typed=True)}`"]
            members = [
                f"- `{member.name}{_signature(member, typed=True)}`\n"
                + (member.doc and textwrap.indent(f"\n{_markdown(member.doc)}\n\n", "  "))
                for member in item.members
            ]
            parts += [_markdown(item.doc), "".join(members).rstrip()]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    before, after = SURFACE.read_text(), surface()
    for line in sorted(set(before.splitlines()) - set(after.splitlines())):
        print(f"changed or removed, which may break users: {line}")
    SURFACE.write_text(after)
    REFERENCE.write_text(reference())
