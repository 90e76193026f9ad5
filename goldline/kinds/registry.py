"""The kinds that a recipe can name: Goldline's own, and those of installed packages."""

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
GROUP = "goldline.kinds"


def kind_names() -> list[str]:
    return list(dict.fromkeys([*KINDS, *sorted(entry_points(group=GROUP).names)]))


def get_kind(name: str) -> type[Kind]:
    if name in KINDS:
        return KINDS[name]
    for point in entry_points(group=GROUP, name=name):
        try:
            loaded = point.load()
        except (ImportError, AttributeError) as error:
            raise InputError(
                f'the kind "{name}" can\'t be loaded from {point.value} ({error}). Mend its package.'
            ) from None
        if not (isinstance(loaded, type) and issubclass(loaded, Kind)):
            raise InputError(f'the kind "{name}" is {point.value}, which is no subclass of goldline.extend.Kind.')
        return loaded
    raise InputError(f'there is no kind "{name}". {suggest(name, kind_names())}')


@cache
def kind_code_digest(kind: type[Kind]) -> str:
    """A hash of the files that define it, so that cached work follows a change to a kind from another package."""
    files = sorted({inspect.getfile(one) for one in kind.__mro__ if issubclass(one, Kind)})
    return hashlib.sha256(b"".join(sorted(Path(file).read_bytes() for file in files))).hexdigest()
