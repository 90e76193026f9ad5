"""init: a newcomer's first recipe."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from goldline.cli.terminal import bars, check_writable, err, out
from goldline.errors import InputError


def init(
    path: Annotated[
        str | None, Argument(metavar="PATH", help="Your data, or an entrenar manifest. With --example, a new folder.")
    ] = None,
    example: Annotated[str | None, Option(metavar="NAME", help="Copy library, almanac, rooms or support.")] = None,
    kind: Annotated[str | None, Option(help="sql, text, traces or decisions, where it guesses wrong.")] = None,
    recipe: Annotated[Path | None, Option("--out", help="By default recipe.yaml, here.")] = None,
) -> None:
    """Look at your data and write a recipe for it, or copy an example."""
    if example:
        from goldline.commands.init.examples import copy_example

        if kind or recipe:
            raise InputError("An example comes with its recipe. Leave out --kind and --out.")
        recipe, command = copy_example(example, Path(path) if path else None), "run"
    elif path:
        from goldline.commands.init.command import init

        check_writable(recipe := recipe or Path("recipe.yaml"))
        with bars() as progress:
            draft = init(path, recipe, kind, progress)
        command, count = "run" if "train" in draft.keys else "build", len(draft.keys["sources"])
        err.print("\n".join([f"Found {draft.keys['kind']}, in {count:,} source{'s' * (count != 1)}.", *draft.remarks]))
    else:
        raise InputError("Name your data, as in `goldline init data/`, or try `goldline init --example library`.")
    out.print(str(recipe))
    err.print(f"Next: goldline {command} {shlex.quote(str(recipe))}")
