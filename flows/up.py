"""`goldline up`: a Prefect server with its UI, and the recipes' schedules. Mistakes are found before either starts."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import available_timezones

from goldline.config.load import LoadedRecipe, load_recipe
from goldline.errors import InputError, closest_match, redact_secrets
from goldline.flows.server import use_lasting_server
from goldline.imports import paused_garbage_collection
from goldline.progress import Progress
from goldline.tasks.plan import resolve_store


@dataclass(frozen=True)
class ServedRecipe:
    """A recipe for which `up` makes a deployment."""

    path: Path
    loaded: LoadedRecipe
    store: str | None
    """The store to use instead of the recipe's."""


def up(
    recipes: Sequence[Path],
    store: str | None,
    port: int,
    pools: tuple[str | None, str | None],
    on_ready: Callable[[str, Sequence[ServedRecipe]], None],
    progress: Progress,
) -> None:
    """Serve the recipes' deployments until the process is interrupted.

    `pools` names the work pools for building and for training. `on_ready` is called with the address of the UI.
    """
    served = [_load(path, store) for path in recipes]
    _check_names_differ(served)
    with use_lasting_server(port) as server:
        with paused_garbage_collection():
            from prefect.settings import get_current_settings

            from goldline.flows import serving
        deployments = [deployment for recipe in served for deployment in serving.make_deployments(recipe, *pools)]
        server.wait_until_ready()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        ui_address = redact_secrets(get_current_settings().ui_url or server.url)
        asyncio.run(serving.serve(deployments, server.started_here, lambda: on_ready(ui_address, served), progress))


def _load(path: Path, store: str | None) -> ServedRecipe:
    loaded = load_recipe(path)
    store_location = resolve_store(loaded, store)
    schedule, timezones = loaded.recipe.schedule, available_timezones() | {"UTC"}
    if schedule and schedule.timezone not in timezones:
        closest = closest_match(schedule.timezone, timezones)
        advice = f'Did you mean "{closest}"?' if closest else "Give one such as Europe/Paris."
        where = loaded.locations.line_of("schedule", "timezone")
        raise InputError(f'{where}: there is no time zone "{schedule.timezone}". {advice}')
    return ServedRecipe(path.absolute(), loaded, str(store_location) if store else None)


def _check_names_differ(served: Sequence[ServedRecipe]) -> None:
    paths_by_name: dict[str, Path] = {}
    for entry in served:
        name = entry.loaded.recipe.name
        if name in paths_by_name:
            where = entry.loaded.locations.line_of("name")
            raise InputError(f"{where}: {paths_by_name[name]} has this name too. Give each dataset one recipe.")
        paths_by_name[name] = entry.path
