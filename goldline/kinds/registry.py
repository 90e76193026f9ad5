"""Look up the kinds that a recipe can name: Goldline's own, and those that installed packages register."""

import hashlib
import inspect
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from goldline.errors import InputError, suggest
from goldline.kinds.decisions.kind import Decisions
from goldline.kinds.protocol import Kind
from goldline.kinds.sql.kind import Sql
from goldline.kinds.text.kind import Text
from goldline.kinds.traces.kind import Traces

KINDS: dict[str, type[Kind]] = {"sql": Sql, "text": Text, "traces": Traces, "decisions": Decisions}
"""The built-in kinds. Another package can't replace one of these."""
ALIASES = {"chat": "traces"}
"""Other names for built-in kinds. A dataset always records the kind's own name."""
ENTRY_POINT_GROUP = "goldline.kinds"


def kind_names() -> list[str]:
    """Return the names of all available kinds, with the built-in ones first."""
    installed = entry_points(group=ENTRY_POINT_GROUP).names - KINDS.keys()
    return [*KINDS, *sorted(installed)]


def resolve_alias(name: str) -> str:
    """Return the kind that an alias stands for, unless another package has a kind of that name."""
    return ALIASES[name] if name in ALIASES and name not in kind_names() else name


def get_kind(name: str) -> type[Kind]:
    """Return the class of a kind, and import it first if it is in another package."""
    if name in KINDS:
        return KINDS[name]
    entry_point = next(iter(entry_points(group=ENTRY_POINT_GROUP, name=name)), None)
    if entry_point is None:
        raise InputError(f'there is no kind "{name}". {suggest(name, [*kind_names(), *ALIASES])}')
    try:
        kind = entry_point.load()
    except (ImportError, AttributeError) as error:
        raise InputError(
            f'the kind "{name}" can\'t be loaded from {entry_point.value} ({error}). Fix or reinstall its package.'
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, Kind)):
        raise InputError(f'the kind "{name}" is {entry_point.value}, which is not a subclass of goldline.extend.Kind.')
    return kind


@cache
def kind_code_digest(kind: type[Kind]) -> str:
    """Hash the source files that define a kind, so that editing one in another package invalidates cached work."""
    files = {inspect.getfile(base) for base in kind.__mro__ if issubclass(base, Kind)}
    return hashlib.sha256(b"".join(sorted(Path(file).read_bytes() for file in files))).hexdigest()
