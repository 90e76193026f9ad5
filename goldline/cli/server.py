"""The `up` command, which runs recipes on their schedules under a Prefect server."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from goldline.cli.options import Store
from goldline.cli.terminal import err, out
from goldline.progress import LogProgress

if TYPE_CHECKING:
    from goldline.flows.up import ServedRecipe


def up(
    recipes: Annotated[list[Path], Argument(metavar="RECIPE...", help="The recipes to deploy to Prefect.")],
    store: Store = None,
    port: Annotated[int, Option(min=0, max=65535, help="The Prefect server's port. 0 picks a free one.")] = 4200,
    pool: Annotated[
        str | None,
        Option(metavar="NAME", help="Send flow runs to this Prefect work pool instead of running them here."),
    ] = None,
    train_pool: Annotated[str | None, Option(metavar="NAME", help="Send training to this Prefect work pool.")] = None,
) -> None:
    """Start Prefect and its UI, and run recipes on a schedule.

    Each recipe becomes a Prefect deployment, which you can also run from the UI. Press Ctrl-C to stop.
    """
    from goldline.flows.up import up as serve_recipes

    serve_recipes(recipes, store, port, (pool, train_pool), _print_deployments, LogProgress(err.print))


def _print_deployments(ui_address: str, deployments: Sequence[ServedRecipe]) -> None:
    """Print the UI's address and each recipe's schedule, once the server is ready."""
    from goldline.cli.summaries import format_table

    rows = []
    for deployment in deployments:
        recipe = deployment.loaded.recipe
        if recipe.schedule:
            rows.append((recipe.name, f"{recipe.schedule.cron} ({recipe.schedule.timezone})"))
        else:
            rows.append((recipe.name, "no schedule; run it from the UI"))
    out.print(f"Prefect UI: {ui_address}\n{format_table(rows)}")
