"""Write a first recipe. If the data is so small that a split could come out empty, try the recipe out first."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from goldline.commands.init import entrenar
from goldline.commands.init.draft import Draft, paths_to_strings
from goldline.commands.init.recipe import draft_recipe
from goldline.commands.init.survey import Survey, survey_files
from goldline.config.yaml import parse_yaml
from goldline.errors import EmptySplitError, InputError
from goldline.files import write_text
from goldline.progress import SILENT, Progress
from goldline.schemas.recipe import SplitSettings
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions
from goldline.tasks.build import build_without_prefect
from goldline.tasks.plan import make_plan

MAX_TRIAL_GROUPS = 200
"""With this many groups of rows or more, an empty split is too unlikely to be worth a trial build."""
MAX_TRIAL_BYTES = 100 << 20
"""With this much data or more, a trial build takes too long."""
MAX_TRIAL_SEEDS = 12


def write_first_recipe(
    address: str,
    out: Path,
    kind: str | None,
    progress: Progress,
    options: ReadOptions = DEFAULT_OPTIONS,
    settings: Mapping[str, object] | None = None,
) -> Draft:
    """Write a recipe to `out` for the data or the entrenar manifest at `address`, and return its draft.

    `settings` are keys of the kind's section that the user has chosen.
    """
    if out.exists():
        raise InputError(f"{out} already exists. Remove it, or name another file with --out.")
    recipe_folder = out.absolute().parent
    with tempfile.TemporaryDirectory(prefix="goldline-init-") as scratch:
        if address.lower().endswith((".yaml", ".yml")):
            if settings:
                raise InputError(f"{address} is a manifest, which names its own data. Leave out --{min(settings)}.")
            draft = _draft_from_manifest(Path(address), recipe_folder, Path(scratch), progress)
        else:
            survey = survey_files(address, kind, Path(scratch, ".cache"), progress, options, settings)
            draft = _draft_from_survey(address, survey, recipe_folder, Path(scratch), progress)
    write_text(out, draft.text())
    return draft


def _draft_from_manifest(path: Path, recipe_folder: Path, scratch: Path, progress: Progress) -> Draft:
    manifest, locations = parse_yaml(path)
    if not entrenar.is_manifest(manifest):
        raise InputError(f"{path} is not an entrenar manifest. If it is a recipe, pass it to `goldline run`.")
    with locations.error_context("data"):
        return entrenar.convert_manifest(manifest, path, recipe_folder, scratch, progress)


def _draft_from_survey(address: str, survey: Survey, recipe_folder: Path, scratch: Path, progress: Progress) -> Draft:
    draft, group_count = draft_recipe(address, survey, recipe_folder)
    if group_count < MAX_TRIAL_GROUPS and sum(file.size for file in survey.files) < MAX_TRIAL_BYTES:
        with progress.bar("try the recipe", 1):
            _avoid_empty_splits(draft, scratch)
    return draft


def _avoid_empty_splits(draft: Draft, scratch_store: Path) -> None:
    """Build the draft with different `split` settings, and keep the first that leaves no split empty.

    If none of them builds, the draft gets a warning that gives the last error.
    """
    for split in _candidate_splits(draft.content.get("split", {})):
        recipe = paths_to_strings(draft.content | {"split": split})
        try:
            build_without_prefect(make_plan(recipe, scratch_store, 1, retrain_tokenizer=True), SILENT)
        except InputError as error:
            problem = str(error).removeprefix("recipe: ")
            if not isinstance(error, EmptySplitError):
                break
        else:
            if split:
                draft.content["split"] = split
            return
    draft.warnings.append(f"This recipe does not build yet: {problem}")


def _candidate_splits(shares: dict[str, float]) -> Iterator[dict[str, float]]:
    """Yield the shares with the default seed, then with other seeds, and finally with nothing held out."""
    yield shares
    if any(shares.values()):
        default_seed = SplitSettings().seed
        for seed in range(default_seed + 1, default_seed + MAX_TRIAL_SEEDS):
            yield shares | {"seed": seed}
        yield dict.fromkeys(shares, 0)
