"""diff and export: comparing versions, and handing one to another trainer."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from goldline.cli.options import Address, Json
from goldline.cli.terminal import out, print_json
from goldline.errors import InputError


def diff(
    first: Annotated[str, Argument(metavar="A", help="STORE/NAME@VERSION. Alone, it is compared with the one before.")],
    second: Annotated[str | None, Argument(metavar="B", help="The later version.")] = None,
    limit: Annotated[int, Option(min=0, help="Rows listed for each kind of change.")] = 10,
    everything: Annotated[bool, Option("--all", help="List every row that differs.")] = False,
    json: Json = False,
) -> None:
    """Which rows were added, removed, changed and newly dropped, and why."""
    from goldline.cli import summaries
    from goldline.commands.diff import compare
    from goldline.store.dataset import Dataset

    after = Dataset.open(second or first)
    if second is None:
        versions = after.home.versions()
        if versions[0] == after.version:
            raise InputError(f"{after.address} is the oldest version. Name another to compare it with.")
        first = f"{after.home}@{versions[versions.index(after.version) - 1]}"
    found = compare(Dataset.open(first), after, None if everything else limit)
    if json:
        print_json(asdict(found))
        return
    parts = [f"From {found.before} to {found.after}" + ": no row differs." * (not any(found.counts.values()))]
    if found.settings:
        parts.append("Settings:\n" + summaries.aligned((key, f"{a} -> {b}") for key, (a, b) in found.settings.items()))
    for change, count in found.counts.items():
        reasons = ", ".join(f"{number:,} {reason}" for reason, number in found.reasons.get(change, {}).items())
        rows = [
            (f"{row['source']}:{row['row_id']}", " -> ".join(filter(None, [row["before"], row["after"]])), _why(row))
            for row in found.rows
            if row["change"] == change
        ]
        more = [(f"and {count - len(rows):,} more", "", "")] if 0 < len(rows) < count else []
        title = f"{count:,} {change.replace('_', ' ')}" + f" (dropped: {reasons})" * bool(reasons)
        parts += [f"{title}\n{summaries.aligned(rows + more)}".rstrip()] if count else []
    out.print("\n\n".join(parts))


def _why(row: dict[str, str | None]) -> str:
    return " ".join(f"{row['reason']}: {row['detail']}".split())[:200] if row["reason"] else ""


def export(
    dataset: Address,
    folder: Annotated[Path, Argument(metavar="OUT", help="A new folder.")],
    to: Annotated[str, Option(metavar="FORMAT", help="megatron, nanogpt, datasets, jsonl or verl.")],
) -> None:
    """Write a dataset in another trainer's format, with its tokenizer."""
    from goldline.commands import export
    from goldline.store.dataset import Dataset

    out.print("\n".join(map(str, export.export(Dataset.open(dataset), to, folder))))
