"""A recipe for a user's own files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from goldline.commands.init.draft import Draft, dataset_name
from goldline.commands.init.survey import ENOUGH_GROUPS, Found, Survey, count_groups, role_of
from goldline.kinds.registry import get_kind
from goldline.schemas.recipe import DEFAULT_SHARE
from goldline.sources.fetch.locate import is_remote
from goldline.sources.fetch.selection import WILDCARD, format_names

HELD_OUT_GROUPS = 50
"""A held-out split gets the least of `SHARES` that gives it this many groups."""
SHARES = (0.02, 0.05, 0.1, 0.15)
FEW_FILES = 12


@dataclass(frozen=True)
class _Item:
    """A file of records, or one document."""

    name: str
    found: Found
    pin: str | None


def drafted(address: str, surveyed: Survey, folder: Path) -> tuple[Draft, int]:
    """The recipe, and how many groups it leaves to chance."""
    kind, items = surveyed.chosen[0].kind, _items(surveyed.chosen)
    top, whole = _top(address)
    name = top.resolve().name if top else PurePosixPath(urlsplit(address).path).name.partition(".")[0]
    draft = Draft(folder, {"name": dataset_name(name), "kind": kind}, remarks=list(surveyed.remarks))
    merged = whole and surveyed.everything and (len(items) > FEW_FILES or bool(items[0].found.file.documents))
    places: list[tuple[object, Sequence[_Item]]] = [
        (address if is_remote(address) else Path(address).expanduser().absolute(), items)
    ]
    if top:
        places = list(_cover(top, items, 0, merged))
    sources, loose = [], list[_Item]()
    for place, own in places:
        pin = own[0].pin if len({one.pin for one in own}) == 1 else None
        source = {"path": place, "split": pin, "columns": dict(own[0].found.guess.columns)}
        sources.append({key: value for key, value in source.items() if value})
        loose += [] if pin else own
    if lost := [one.name for one in loose if one.pin]:
        draft.remarks.append(
            f"Held-out files would be trained on: {format_names(lost)}. Unpack or fetch them, and run init on that folder."
        )
    draft.keys["sources"] = sorted(sources, key=lambda source: "split" in source)
    if len(loose) < len(items):
        draft.comments["sources"] = "`split` pins a file's rows. The others are split by hash."
    if settings := settings_of(surveyed.chosen):
        draft.keys[kind] = settings
    groups, pinned = count_groups([one.found for one in loose]), {source.get("split") for source in sources}
    if shares := shares_for(groups, [one for one in ("validation", "test") if one not in pinned], kind):
        count = f"at least {groups:,}" if groups >= ENOUGH_GROUPS else f"about {groups:,}"
        draft.keys["split"], draft.comments["split"] = (
            shares,
            f"Shares of {count} groups of rows. A group stays in one split.",
        )
    draft.comments["train"] = f"{{model: {get_kind(kind).small_model}, steps: 200}}  # For `goldline run`."
    return draft, groups


def settings_of(files: Sequence[Found]) -> dict[str, object]:
    """The first file's, with every file's folders."""
    settings = dict(files[0].guess.settings)
    for key in [key for key, value in settings.items() if isinstance(value, Path)]:
        paths = [path for one in files if isinstance(path := one.guess.settings[key], Path) and path.exists()]
        if paths := list(dict.fromkeys(paths)):
            settings[key] = paths if len(paths) > 1 else paths[0]
    return settings


def shares_for(groups: int, splits: Sequence[str], kind: str) -> dict[str, float]:
    if groups < 10:  # Too few for two: one, if it leaves any to train on.
        return {split: 0.3 if split == "test" and groups > 2 else 0 for split in splits}
    share = next((one for one in SHARES if one * groups >= HELD_OUT_GROUPS), SHARES[-1])
    return {split: max(share, get_kind(kind).default_shares.get(split, DEFAULT_SHARE)) for split in splits}


def _top(address: str) -> tuple[Path | None, bool]:
    """The folder from which the files are named, if there is one; and whether the address is all of it."""
    path = Path(address).expanduser().absolute()
    if is_remote(address) or path.is_file():
        return None, True
    fixed = takewhile(lambda above: above.is_dir() or not WILDCARD.search(above.name), [*path.parents[::-1], path])
    return [*fixed][-1], path.is_dir()


def _items(files: Sequence[Found]) -> list[_Item]:
    documents = files[0].file.documents
    each = [replace(files[0], file=replace(one, documents=(one,))) for one in documents] or files
    roles = {one.file.name: role_of(one.file.name) for one in each}
    if documents and "train" not in roles.values():  # A note on a blood test is no test split.
        roles = {name: role_of(name.rpartition("/")[0]) for name in roles}
    pins = {name: role for name, role in roles.items() if role in ("validation", "test")}
    if len(pins) == len(roles):  # Something must be left to train on.
        pins = {name: role for name, role in pins.items() if role == "test" and "validation" in pins.values()}
    elif "test" not in pins.values():  # Benchmarks that keep their test set hidden are scored on dev.
        pins = {name: "test" if "dev" in name.lower() else role for name, role in pins.items()}
    return [_Item(one.file.name, one, pins.get(one.file.name)) for one in each]


def _cover(place: Path, items: Sequence[_Item], depth: int, merged: bool) -> Iterator[tuple[object, Sequence[_Item]]]:
    """Files and archives; or with `merged`, the largest folders whose files are alike."""
    if not place.is_dir() or (merged and len({repr([one.pin, one.found.guess.columns]) for one in items}) == 1):
        yield place, items
        return
    inside = defaultdict[str, list[_Item]](list)
    for item in items:
        inside[item.name.split("/")[depth]].append(item)
    for name, own in inside.items():
        yield from _cover(place / name, own, depth + 1, merged)
