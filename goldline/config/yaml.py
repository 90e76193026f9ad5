"""Parse a recipe's YAML, and remember the line of each key for error messages."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import yaml

from goldline.errors import InputError, MissingFileError
from goldline.schemas.recipe_locations import KeyPath, RecipeLocations

MAX_BYTES = 4 << 20
MAX_VALUES = 200_000
MAX_DEPTH = 30

_SCALAR_PATTERNS = {
    "null": "~|null|",
    "bool": "true|false|True|False|TRUE|FALSE",
    "int": "-?(0|[1-9][0-9_]*)",
    "float": r"-?([0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]{1,2})",
}


class _RecipeLoader(yaml.SafeLoader):
    """Reads `no`, `007` and `2024-01-01` as text, and `1e-4` as a number, unlike YAML 1.1."""

    yaml_implicit_resolvers: ClassVar = {}  # type: ignore[misc]


for _tag, _pattern in (_SCALAR_PATTERNS | {"merge": "<<"}).items():
    _RecipeLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def parse_yaml(path: Path) -> tuple[dict[str, Any], RecipeLocations]:
    """Return the content of a YAML file, which must be a mapping, and the line of each of its keys."""
    text = _read_text(path)
    try:
        root = yaml.compose(text, _RecipeLoader)
        if root is not None:
            _check_size(root, path)
        data = yaml.load(text, _RecipeLoader)
    except RecursionError:
        raise InputError(f"{path}: the file is nested too deeply to be a recipe.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}:{line}: this is not valid YAML: {error.problem}. {_syntax_advice(error)}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: this is not a text file. Name a recipe in YAML.") from None
    except InputError:
        raise
    except (ValueError, KeyError, AttributeError, IndexError) as error:  # PyYAML raises these for `!!int x`.
        raise InputError(f"{path}: a value doesn't fit its YAML tag ({error}). Remove the tag.") from None
    if root is None or not isinstance(data, dict):
        raise InputError(f"{path}: this is not a recipe. A recipe is YAML with `name`, `kind` and `sources`.")
    return data, RecipeLocations(str(path), path.absolute().parent, dict(_key_lines(root, (), path)))


def parse_value(text: str) -> object:
    """Parse the value of `--set KEY=VALUE`.

    Numbers, booleans, null, quoted text, `[lists]` and `{mappings}` are YAML. Anything else is text exactly as it was
    typed, so that a `#` or a `: ` in it is not taken for YAML syntax.
    """
    is_scalar = any(re.fullmatch(pattern, text) for pattern in _SCALAR_PATTERNS.values())
    if not is_scalar and not text.startswith(("[", "{", '"', "'")):
        return text
    try:
        return yaml.load(text, _RecipeLoader)
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InputError(
            "the value starts with a bracket or a quote, so it is read as YAML, and it is not valid YAML. "
            "If it is meant as text, put quotes around all of it, inside the shell's quotes."
        ) from None


def _read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


@cache
def _read_pipe(path: Path) -> bytes:
    """Read a recipe such as /dev/stdin. A command and its flow both load the recipe, and a pipe can be read once."""
    return _read_bytes(path)


def _read_text(path: Path) -> str:
    try:
        content = _read_pipe(path) if path.is_fifo() else _read_bytes(path)
    except OSError as error:
        raise MissingFileError(f"{path}: the recipe can't be read ({error.strerror}). Check the path.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: the file has more than {MAX_BYTES:,} bytes, the limit for a recipe. Check the path.")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8. Save the recipe as UTF-8.") from None


def _syntax_advice(error: yaml.MarkedYAMLError) -> str:
    if "escape" in str(error.problem):
        return "Write a path with / or in single quotes."
    if "'\\t'" in str(error.problem):
        return "Indent with spaces, not tabs."
    return "Fix that line."


def _check_size(root: yaml.Node, path: Path) -> None:
    """Refuse a document whose aliases contain themselves, or expand to more values than memory holds."""
    pending = [(root, 0)]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            break
        if isinstance(node, yaml.MappingNode):
            pending += [(child, depth + 1) for pair in node.value for child in pair]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(child, depth + 1) for child in node.value]
    raise InputError(
        f"{path}: with its aliases expanded, the recipe has over {MAX_VALUES:,} values or {MAX_DEPTH} levels. "
        "Simplify it."
    )


def _key_lines(node: yaml.Node, key: KeyPath, path: Path) -> Iterator[tuple[KeyPath, int]]:
    """Yield the path and line of every key and list item below a node. A repeated key is an error."""
    if isinstance(node, yaml.SequenceNode):
        for number, item in enumerate(node.value):
            yield (*key, number), item.start_mark.line + 1
            yield from _key_lines(item, (*key, number), path)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for name, value in node.value:
            line = name.start_mark.line + 1
            if name.value in seen:
                raise InputError(f'{path}:{line}: "{name.value}" is given twice. Keep one of them.')
            seen.add(name.value)
            yield (*key, name.value), line
            yield from _key_lines(value, (*key, name.value), path)
