"""The `init` command, which writes a first recipe."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from goldline.cli.options import Encoding, Now, Quoted, RecordsKey, Sheet
from goldline.cli.terminal import check_writable, err, out, progress_bars
from goldline.errors import InputError, MissingFileError, format_count
from goldline.sources.readers.options import ReadOptions


def init(
    path: Annotated[
        str | None,
        Argument(metavar="PATH", help="Your data, or an entrenar manifest. With --example, the folder to create."),
    ] = None,
    example: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help=(
                "Copy an example: ferry (chat), library (sql), almanac (text), crawl (web text), rooms (traces) or "
                "support (decisions)."
            ),
        ),
    ] = None,
    kind: Annotated[
        str | None, Option(help="The kind of data, if it is guessed wrongly: chat, sql, text, traces or decisions.")
    ] = None,
    out_path: Annotated[
        Path | None, Option("--out", metavar="FILE", help="The recipe file to write. Default: recipe.yaml.")
    ] = None,
    databases: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="For SQL: a postgresql:// address, or SQLite files that init doesn't find."),
    ] = None,
    now: Now = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    quoted: Quoted = None,
    records_key: RecordsKey = None,
) -> None:
    """Write a recipe for your data, or copy an example.

    A recipe is the YAML file that says where the data is, and how to filter, split, tokenize and train on it.
    """
    if example:
        from goldline.commands.init.examples import copy_example

        if kind or out_path or databases or now:
            raise InputError("An example comes with its own recipe. Leave out --kind, --out, --databases and --now.")
        _print_next_step(copy_example(example, Path(path) if path else None), "run")
    elif path:
        settings = _read_sql_options(databases or [], now)
        if settings and kind not in (None, "sql"):
            raise InputError(f"--{min(settings)} is for the kind sql. Leave it out, or leave out --kind.")
        options = ReadOptions(encoding, sheet, quoted, records_key)
        _write_recipe(path, out_path or Path("recipe.yaml"), "sql" if settings else kind, options, settings)
    else:
        raise InputError("Name your data, as in `goldline init data/`, or try `goldline init --example library`.")


def _read_sql_options(databases: list[str], now: str | None) -> dict[str, object]:
    """Check --databases and --now, and return them as keys of the recipe's `sql` section."""
    from goldline.gold.clock import parse_now
    from goldline.gold.engines.postgres.address import ServerAddress, is_server_address
    from goldline.sources.fetch.locate import is_remote

    places: list[str | Path] = []
    for address in databases:
        if is_server_address(address):
            places.append(ServerAddress.parse(address).uri)
        elif is_remote(address):
            places.append(address)
        elif (path := Path(address).expanduser().absolute()).exists():
            places.append(path)
        else:
            raise MissingFileError(f"{address} does not exist. Give a SQLite file, a folder of them, or an address.")
    settings: dict[str, object] = {"databases": places if len(places) > 1 else places[0]} if places else {}
    return settings | {"now": now} if parse_now(now) else settings


def _write_recipe(
    address: str, recipe: Path, kind: str | None, options: ReadOptions, settings: dict[str, object]
) -> None:
    from goldline.commands.init.command import write_first_recipe

    check_writable(recipe)
    with progress_bars() as progress:
        draft = write_first_recipe(address, recipe, kind, progress, options, settings)
    err.print(f"Found {draft.content['kind']} data in {format_count(len(draft.content['sources']), 'source')}.")
    for warning in draft.warnings:
        err.print(warning)
    _print_next_step(recipe, "run" if "train" in draft.content else "build")


def _print_next_step(recipe: Path, command: str) -> None:
    out.print(str(recipe))
    err.print(f"Next: goldline {command} {shlex.quote(str(recipe))}")
