"""A YAML file as people save one, with the line of each key."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import yaml

from goldline.errors import InputError, MissingFileError
from goldline.schemas.recipe import KeyPath, RecipeLocations
from goldline.sources.streams import encoding_of

MOST_BYTES, MOST_VALUES, MOST_DEPTH = 4 << 20, 200_000, 30


class _Loader(yaml.SafeLoader):
    """Reads `no`, `007` and `2024-01-01` as text, and `1e-4` as a number, where YAML 1.1 would not."""

    yaml_implicit_resolvers: ClassVar = {}  # type: ignore[misc]


for _tag, _pattern in {
    "null": "~|null|",
    "bool": "true|false|True|False|TRUE|FALSE",
    "int": "-?(0|[1-9][0-9_]*)",
    "float": r"-?([0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]{1,2})",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def parse_yaml(path: Path) -> tuple[dict[str, Any], RecipeLocations]:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise MissingFileError(f"{path}: the recipe can't be read ({error.strerror}). Check the path.") from None
    if len(content) > MOST_BYTES:
        raise InputError(f"{path}: this has more than {MOST_BYTES:,} bytes, so it is no recipe. Name one in YAML.")
    try:
        encoding, mark = encoding_of(content)
        text = content[len(mark) :].decode(encoding)
        if (node := yaml.compose(text, _Loader)) is not None:
            _check_extent(node, path)
        data = yaml.load(text, _Loader)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8. Save the recipe as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path}: it is nested too deeply, so it is no recipe.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Indent with spaces, not tabs" if "'\\t'" in str(error.problem) else "Mend that line"
        if "escape" in str(error.problem):
            advice = "Write a path with / or in single quotes"
        raise InputError(f"{path}:{line}: this is not valid YAML: {error.problem}. {advice}.") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: this is not a text file. Name a recipe in YAML.") from None
    except InputError:
        raise
    except (ValueError, KeyError, AttributeError, IndexError) as error:  # As for `!!int x`.
        raise InputError(f"{path}: a value doesn't fit its YAML tag ({error}). Remove the tag.") from None
    if node is None or not isinstance(data, dict):
        raise InputError(f"{path}: this is not a recipe. A recipe is YAML with `name`, `kind` and `sources`.")
    return data, RecipeLocations(str(path), path.absolute().parent, dict(_lines(node, (), path)))


def _check_extent(top: yaml.Node, path: Path) -> None:
    """An alias can hold itself, or stand for more than any memory holds."""
    waiting = [(top, 0)]
    for _ in range(MOST_VALUES):
        if not waiting:
            return
        node, depth = waiting.pop()
        if depth > MOST_DEPTH:
            break
        inside = [one for pair in node.value for one in pair] if isinstance(node, yaml.MappingNode) else node.value
        waiting += [] if isinstance(node, yaml.ScalarNode) else [(one, depth + 1) for one in inside]
    raise InputError(
        f"{path}: with its aliases it has over {MOST_VALUES:,} values or {MOST_DEPTH} levels. Simplify it."
    )


def _lines(node: yaml.Node, key: KeyPath, path: Path) -> Iterator[tuple[KeyPath, int]]:
    if isinstance(node, yaml.SequenceNode):
        for number, item in enumerate(node.value):
            yield (*key, number), item.start_mark.line + 1
            yield from _lines(item, (*key, number), path)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for name, value in node.value:
            line = name.start_mark.line + 1
            if name.value in seen:
                raise InputError(f'{path}:{line}: "{name.value}" is given twice. Keep one of them.')
            seen.add(name.value)
            yield (*key, name.value), line
            yield from _lines(value, (*key, name.value), path)
