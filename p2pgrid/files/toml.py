"""Config files: read with errors that say what would be right, and written with comments."""

import difflib
import re
import textwrap
import tomllib
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli_w
from msgspec import Struct, inspect

from p2pgrid.model.errors import UserError

S = TypeVar("S", bound=Struct)
_MAX_BYTES = 1024 * 1024


def read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path} is over 1 MiB, which is too large for a config file")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error


def load(path: Path, kind: type[S]) -> S:
    return validate(read(path), kind, str(path))


def validate(document: dict[str, Any], kind: type[S], origin: str) -> S:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{origin}: {_explain(str(error), document, kind)}") from error


def _explain(complaint: str, document: dict[str, Any], kind: type[Struct]) -> str:
    problem, _, place = complaint.partition(" - at `$")
    structs, advice, key = _structs(inspect.type_info(kind)), "", ""
    value: Any = document
    for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", place):
        value = value[name or int(index)]
        key += f".{name}" if name else f"[{index}]"
        if field := _field(structs, name):
            advice, structs = _description(field.type), _structs(field.type)
        elif isinstance(value, dict) and len(structs) > 1:
            structs = [s for s in structs if value.get(str(s.tag_field)) == s.tag] or structs
    if named := re.fullmatch(
        r"Object (contains unknown|missing required) field `(.*)`", problem, re.S
    ):
        name = named[2]
        key = f"{key}.{name}".lstrip(".")
        if named[1] == "missing required":
            field = _field(structs, name)
            return f"{key} is missing. {_description(field.type) if field else advice}"
        if place and _field(_structs(inspect.type_info(kind)), name):
            return f"{key!r} is not a setting. {name} belongs above the file's first [table]."
        known = [field.name for struct in structs for field in struct.fields]
        close = difflib.get_close_matches(name.lower(), known, 1)
        hint = (
            f"Did you mean {close[0]}?" if close else f"The settings here are {', '.join(known)}."
        )
        return f"{key!r} is not a setting. {hint}"
    if not re.match("Expected|Invalid|Number|Integer", problem):
        return f"{key.lstrip('.')}: {problem}" if key else problem
    return f"{key.lstrip('.')} cannot be {textwrap.shorten(repr(value), 80)}. {advice}"


def _parts(kind: inspect.Type) -> Iterator[inspect.Type]:
    yield kind
    if isinstance(kind, inspect.Metadata):
        yield from _parts(kind.type)
    elif isinstance(kind, inspect.ListType):
        yield from _parts(kind.item_type)
    elif isinstance(kind, inspect.UnionType):
        for option in kind.types:
            yield from _parts(option)


def _structs(kind: inspect.Type) -> list[inspect.StructType]:
    return [part for part in _parts(kind) if isinstance(part, inspect.StructType)]


def _field(structs: list[inspect.StructType], name: str) -> inspect.Field | None:
    return next((field for s in structs for field in s.fields if field.name == name), None)


def _description(kind: inspect.Type) -> str:
    schema = kind.extra_json_schema if isinstance(kind, inspect.Metadata) else None
    return str((schema or {}).get("description", ""))


@cache
def _struct_of(kind: type) -> inspect.StructType:
    return _structs(inspect.type_info(kind))[0]


@cache
def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(text, 98))


def render(config: Struct, prefix: str = "", *, is_entry: bool = False) -> str:
    """TOML with each key under its description. A key that is not set is only described."""
    struct = _struct_of(type(config))
    keys = [f'{struct.tag_field} = "{struct.tag}"\n'] if struct.tag_field else []
    tables = []
    for field in struct.fields:
        value, name = getattr(config, field.name), prefix + field.name
        comment = _comment(_description(field.type))
        if isinstance(value, Struct):
            tables.append(f"{comment}[{name}]\n{render(value, f'{name}.')}")
        elif _structs(field.type):
            if value is not None:
                entries = [
                    f"[[{name}]]\n{render(entry, f'{name}.', is_entry=True)}" for entry in value
                ]
                tables.append(comment + "\n".join(entries))
        # An empty table at the end of an entry would swallow the keys that people add there.
        elif value is None or (is_entry and value == {}):
            keys.append(f"{comment}# {field.name} =\n")
        elif isinstance(value, dict):
            tables.append(f"{comment}[{name}]\n{tomli_w.dumps(value)}")
        else:
            plain = msgspec.to_builtins(value, builtin_types=[datetime])
            keys.append(comment + tomli_w.dumps({field.name: plain}))
    return "\n".join(keys + tables)
