"""The `init` command, which writes a first recipe."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from goldline.cli import reading
from goldline.cli.terminal import check_writable, err, out, progress_bars
from goldline.errors import InputError, format_count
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
    encoding: reading.Encoding = None,
    sheet: reading.Sheet = None,
    quoted: reading.Quoted = None,
    records_key: reading.RecordsKey = None,
) -> None:
    """Write a recipe for your data, or copy an example.

    A recipe is the YAML file that says where the data is, and how to filter, split, tokenize and train on it.
    """
    if example:
        from goldline.commands.init.examples import copy_example

        if kind or out_path:
            raise InputError("An example comes with its own recipe. Leave out --kind and --out.")
        _print_next_step(copy_example(example, Path(path) if path else None), "run")
    elif path:
        _write_recipe(path, out_path or Path("recipe.yaml"), kind, ReadOptions(encoding, sheet, quoted, records_key))
    else:
        raise InputError("Name your data, as in `goldline init data/`, or try `goldline init --example library`.")


def _write_recipe(address: str, recipe: Path, kind: str | None, options: ReadOptions) -> None:
    from goldline.commands.init.command import write_first_recipe

    check_writable(recipe)
    with progress_bars() as progress:
        draft = write_first_recipe(address, recipe, kind, progress, options)
    err.print(f"Found {draft.content['kind']} data in {format_count(len(draft.content['sources']), 'source')}.")
    for warning in draft.warnings:
        err.print(warning)
    _print_next_step(recipe, "run" if "train" in draft.content else "build")


def _print_next_step(recipe: Path, command: str) -> None:
    out.print(str(recipe))
    err.print(f"Next: goldline {command} {shlex.quote(str(recipe))}")
