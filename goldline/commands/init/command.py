"""init: writing a first recipe, and trying it where a split could come out empty."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from goldline.commands.init import entrenar
from goldline.commands.init.draft import Draft
from goldline.commands.init.recipe import drafted
from goldline.commands.init.survey import survey
from goldline.config.yaml import parse_yaml
from goldline.errors import EmptySplit, InputError
from goldline.files import write_text
from goldline.progress import SILENT, Progress
from goldline.schemas.recipe import SplitSettings
from goldline.tasks import build as stages
from goldline.tasks.plan import make_plan

FEW_GROUPS, QUICK_BYTES, SEEDS = 200, 100 << 20, 12


def init(address: str, out: Path, kind: str | None, progress: Progress) -> Draft:
    if out.exists():
        raise InputError(f"{out}: the file is there already. Remove it, or name another with --out.")
    folder = out.absolute().parent
    with tempfile.TemporaryDirectory(prefix="goldline-init-") as scratch:
        if address.lower().endswith((".yaml", ".yml")):
            manifest, locations = parse_yaml(Path(address))
            if not entrenar.is_manifest(manifest):
                raise InputError(
                    f"{address}: this is no entrenar manifest. If it is a recipe, `goldline run` takes it."
                )
            with locations.error_context("data"):
                draft = entrenar.converted(manifest, Path(address), folder, Path(scratch), progress)
        else:
            surveyed = survey(address, kind, Path(scratch, ".cache"), progress)
            draft, groups = drafted(address, surveyed, folder)
            if groups < FEW_GROUPS and sum(one.size for one in surveyed.chosen) < QUICK_BYTES:
                with progress.bar("try the recipe", 1):
                    _settle_splits(draft, Path(scratch))
    write_text(out, draft.text())
    return draft


def _settle_splits(draft: Draft, store: Path) -> None:
    """Build it apart, with one seed after another, until no split is empty."""
    for split in _tries(draft.keys.get("split", {})):
        try:
            keys = entrenar.as_written(draft.keys | {"split": split})
            stages.build_without_prefect(make_plan(keys, store, 1, retrain_tokenizer=True), SILENT)
        except EmptySplit as error:
            problem: InputError = error
            continue
        except InputError as error:
            problem = error
            break
        draft.keys |= {"split": split} if split else {}
        return
    draft.remarks.append(f"It does not build yet: {str(problem).removeprefix('recipe: ')}")


def _tries(shares: dict[str, float]) -> Iterator[dict[str, float]]:
    yield shares
    if any(shares.values()):
        usual = SplitSettings().seed
        yield from (shares | {"seed": seed} for seed in range(usual + 1, usual + SEEDS))
        yield dict.fromkeys(shares, 0)
