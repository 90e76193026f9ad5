"""The commands that manage a dataset's versions: `diff`, `promote`, `copy` and `gc`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from goldline.cli.options import Address, Json
from goldline.cli.terminal import out, print_json, progress_bars
from goldline.errors import InputError

_DEFAULT_LISTED_ROWS = 10


def diff(
    first: Annotated[
        str,
        Argument(metavar="A", help="The older version, as STORE/NAME@VERSION, or run. Without B, A is the newer one."),
    ],
    second: Annotated[str | None, Argument(metavar="B", help="The newer version or run.")] = None,
    limit: Annotated[int, Option(min=0, help="How many rows to list for each type of change.")] = _DEFAULT_LISTED_ROWS,
    list_all: Annotated[bool, Option("--all", help="List every row that differs.")] = False,
    json: Json = False,
) -> None:
    """Compare two versions of a dataset row by row, or compare two runs.

    This lists the rows that were added, removed, changed, moved to another split, dropped or restored, and those whose
    content crossed between train and a held-out split. Given only one version, it compares that version with the one
    that was the latest before it.

    Given runs, as STORE/NAME/runs/RUN, it compares their settings, their curves, and their scores on the rows that
    both were scored on, with a paired test. Given only one run, it compares it with the run that it continued from.
    """
    from goldline.cli.diff import format_run_diff, format_version_diff
    from goldline.commands.diff import diff_versions, open_previous_version
    from goldline.commands.run_diff.command import diff_runs, is_run_address, open_run_pair
    from goldline.store.dataset import Dataset

    if is_run_address(first) or (second and is_run_address(second)):
        if list_all or limit != _DEFAULT_LISTED_ROWS:
            raise InputError("--limit and --all list the rows of versions, and these are runs. Leave them out.")
        run_diff = diff_runs(*open_run_pair(first, second))
        if json:
            print_json(asdict(run_diff))
        else:
            out.print(format_run_diff(run_diff))
        return
    after = Dataset.open(second or first)
    before = open_previous_version(after) if second is None else Dataset.open(first)
    result = diff_versions(before, after, None if list_all else limit)
    if json:
        print_json(asdict(result))
    else:
        out.print(format_version_diff(result))


def promote(
    address: Annotated[str, Argument(metavar="DATASET", help="The version to promote, as STORE/NAME@VERSION.")],
    json: Json = False,
) -> None:
    """Make a version of a dataset the latest.

    Use this to accept a version that failed one of the recipe's gates, or to roll back to an earlier version.
    """
    from goldline.commands.promote import open_named_version
    from goldline.commands.promote import promote as promote_version

    dataset = open_named_version(address)
    with progress_bars() as progress:
        previous = promote_version(dataset, progress)
    if json:
        print_json({"name": dataset.name, "version": dataset.version, "before": previous})
    elif previous in (None, dataset.version):
        out.print(f"{dataset.address} is the latest version.")
    else:
        out.print(f"{dataset.address} is now the latest version, replacing {previous}.")


def copy(
    address: Address,
    store: Annotated[str, Argument(metavar="STORE", help="The store to copy to: a folder, or s3://BUCKET/PATH.")],
    runs: Annotated[bool, Option("--runs", help="Copy the version's training runs too.")] = False,
    json: Json = False,
) -> None:
    """Copy a version of a dataset to another store.

    The version becomes the latest in that store. Only the files that the store doesn't have yet are sent.
    """
    from goldline.commands.copy import copy as copy_version
    from goldline.locations.addresses import parse_location
    from goldline.store.dataset import Dataset

    with progress_bars() as progress:
        result = copy_version(Dataset.open(address), parse_location(store), runs, progress)
    if json:
        print_json(asdict(result))
        return
    out.print(f"{result.address}: {result.sent:,} of {result.files:,} files sent, {_format_size(result.sent_bytes)}")
    for run_address in result.runs:
        out.print(run_address)


def gc(
    store: Annotated[str, Argument(metavar="STORE", help="A whole store, or one dataset as STORE/NAME.")],
    keep: Annotated[
        int, Option(min=1, metavar="N", help="How many of the newest versions to keep. The latest is always kept.")
    ] = 3,
    runs: Annotated[
        bool,
        Option("--runs", help="Also remove old versions that have training runs, along with those runs and models."),
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List what would be removed, and remove nothing.")] = False,
    json: Json = False,
) -> None:
    """Remove old versions, unused files and stale cache entries."""
    from goldline.commands.gc import collect_garbage
    from goldline.locations.addresses import parse_location

    result = collect_garbage(parse_location(store), keep, runs, dry_run)
    if json:
        print_json(asdict(result) | {"dry_run": dry_run})
        return
    verb = "Would remove" if dry_run else "Removed"
    for address in (*result.runs, *result.versions):
        out.print(f"{verb} {address}")
    for address, reason in result.spared.items():
        out.print(f"Kept {address}, because {reason}")
    uploads = f", and {result.uploads:,} unfinished uploads" if result.uploads else ""
    out.print(f"{verb} {result.files:,} files ({_format_size(result.bytes)}){uploads}.")


def _format_size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
