"""up: a Prefect server with its UI, and the recipes' schedules. Mistakes are found before anything starts."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import available_timezones

from goldline.config.load import LoadedRecipe, load_recipe
from goldline.errors import InputError, redact_secrets, suggest
from goldline.flows.server import lasting_server
from goldline.imports import paused_garbage_collection
from goldline.progress import Progress
from goldline.tasks.plan import store_of


@dataclass(frozen=True)
class Served:
    path: Path
    read: LoadedRecipe
    store: str | None
    """In place of the recipe's."""


def up(
    recipes: Sequence[Path],
    store: str | None,
    port: int,
    pools: tuple[str | None, str | None],
    ready: Callable[[str, Sequence[Served]], None],
    progress: Progress,
) -> None:
    """`pools` are the work pools for building and for training. `ready` is given the UI's address."""
    served = [_served(path, store) for path in recipes]
    names: dict[str, Path] = {}
    for one in served:
        if (other := names.setdefault(one.read.recipe.name, one.path)) is not one.path:
            raise InputError(
                f"{one.read.locations.line_of('name')}: {other} has this name too. Give each dataset one recipe."
            )
    with lasting_server(port) as server:
        with paused_garbage_collection():
            from prefect.settings import get_current_settings

            from goldline.flows import serving
        wanted = [deployment for one in served for deployment in serving.deployments_of(one, serving.Pools(*pools))]
        server.wait()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        address = redact_secrets(get_current_settings().ui_url or server.url)
        asyncio.run(serving.serve(wanted, server.own, lambda: ready(address, served), progress))


def _served(path: Path, store: str | None) -> Served:
    read = load_recipe(path)
    at, schedule = store_of(read, store), read.recipe.schedule
    if schedule and schedule.timezone not in (zones := available_timezones() | {"UTC"}):
        advice = suggest(schedule.timezone, zones)
        advice = advice if advice.startswith("Did") else "Give one such as Europe/Paris."
        raise InputError(
            f'{read.locations.line_of("schedule", "timezone")}: there is no time zone "{schedule.timezone}". {advice}'
        )
    return Served(path.absolute(), read, str(at) if store else None)
