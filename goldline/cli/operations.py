"""up, promote, copy and gc: keeping a store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from goldline.cli.options import Address, Json, Store
from goldline.cli.terminal import bars, err, out, print_json
from goldline.errors import InputError
from goldline.progress import LogProgress

if TYPE_CHECKING:
    from goldline.flows.up import Served


def up(
    recipes: Annotated[list[Path], Argument(metavar="RECIPE...", help="One deployment is made for each.")],
    store: Store = None,
    port: Annotated[int, Option(min=0, max=65535, help="Of the server that is started. 0 is any free one.")] = 4200,
    pool: Annotated[str | None, Option(metavar="NAME", help="Leave the runs to this work pool.")] = None,
    train_pool: Annotated[str | None, Option(metavar="NAME", help="Leave training to this work pool.")] = None,
) -> None:
    """Start a Prefect server with its UI, and refresh each recipe on its schedule, until Ctrl-C."""
    from goldline.cli import summaries
    from goldline.flows.up import up

    def ready(address: str, served: Sequence[Served]) -> None:
        lines = [
            (
                recipe.name,
                f"{when.cron} ({when.timezone})" if (when := recipe.schedule) else "no schedule; run it from the UI",
            )
            for recipe in (one.read.recipe for one in served)
        ]
        out.print(f"Prefect UI: {address}\n{summaries.aligned(lines)}")

    up(recipes, store, port, (pool, train_pool), ready, LogProgress(err.print))


def promote(
    dataset: Annotated[str, Argument(metavar="DATASET", help="STORE/NAME@VERSION.")],
    json: Json = False,
) -> None:
    """Make a version the latest: accept one that failed a gate, or go back to an earlier one."""
    from goldline.commands.promote import promote
    from goldline.store.dataset import Dataset
    from goldline.store.layout import parse_address

    folder, version = parse_address(dataset)
    if version is None:
        known = ", ".join(folder.versions()) or "none"
        raise InputError(f"{folder}: name the version, as STORE/NAME@VERSION. Its versions, oldest first: {known}.")
    opened = Dataset(folder, folder.manifest(version))
    with bars() as progress:
        before = promote(opened, progress)
    if json:
        print_json({"name": opened.name, "version": opened.version, "before": before})
    else:
        out.print(
            f"{opened.address} is the latest version"
            + f", in place of {before}" * (before not in (None, opened.version))
            + "."
        )


def copy(
    dataset: Address,
    store: Annotated[str, Argument(metavar="STORE", help="A folder, or s3://BUCKET/PATH.")],
    runs: Annotated[bool, Option("--runs", help="Copy the version's training runs too.")] = False,
    json: Json = False,
) -> None:
    """Copy a version into another store, where it becomes the latest. Only missing files are sent."""
    from goldline.commands.copy import copy
    from goldline.locations.addresses import parse_location
    from goldline.store.dataset import Dataset

    with bars() as progress:
        copied = copy(Dataset.open(dataset), parse_location(store), runs, progress)
    if json:
        print_json(asdict(copied))
    else:
        sent = f"{copied.sent:,} of {copied.files:,} files sent, {_size(copied.sent_bytes)}"
        out.print("\n".join([f"{copied.address}: {sent}", *copied.runs]))


def gc(
    store: Annotated[str, Argument(metavar="STORE", help="A store, or one dataset as STORE/NAME.")],
    keep: Annotated[int, Option(min=1, metavar="N", help="The newest versions to keep, besides the latest.")] = 3,
    runs: Annotated[bool, Option("--runs", help="Remove the runs of other versions too, with their models.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go, and remove nothing.")] = False,
    json: Json = False,
) -> None:
    """Remove old versions, and the files and cached work that nothing needs."""
    from goldline.commands.gc import collect_garbage
    from goldline.locations.addresses import parse_location

    found = collect_garbage(parse_location(store), keep, runs, dry_run)
    if json:
        print_json(asdict(found) | {"dry_run": dry_run})
        return
    verb = "Would remove" if dry_run else "Removed"
    lines = [f"{verb} {name}" for name in (*found.runs, *found.versions)]
    lines += [f"Spared {name}: {why}" for name, why in found.spared.items()]
    uploads = f", and {found.uploads:,} unfinished uploads" * bool(found.uploads)
    out.print("\n".join([*lines, f"{verb} {found.files:,} files, {_size(found.bytes)}{uploads}."]))


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"
