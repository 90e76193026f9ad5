"""Turn the recipe's `clean` section into steps, and find the mistakes in it before any work is done."""

from collections.abc import Iterator, Sequence

from goldline.config.load import LoadedRecipe
from goldline.config.user_package import UserFunction
from goldline.errors import InputError
from goldline.schemas.cleaning import CleanStep, FunctionSettings, QualitySettings
from goldline.schemas.findings import CHECKS
from goldline.schemas.manifest import STREAM, Json
from goldline.schemas.reasons import NOTES, REASONS
from goldline.tasks.clean.language import LanguageStep
from goldline.tasks.clean.mask import MaskStep
from goldline.tasks.clean.quality import C4Step, ThresholdStep
from goldline.tasks.clean.repeated_lines import RepeatedLinesStep
from goldline.tasks.clean.step import Step
from goldline.tasks.clean.user_steps import DropIfStep, MapStep


def plan_steps(loaded: LoadedRecipe) -> list[Step]:
    """Return the recipe's steps in order. Each set of quality rules is a step of its own."""
    steps: list[Step] = []
    is_all_english = False
    for number, entry in enumerate(loaded.recipe.clean):
        with loaded.locations.error_context("clean", number):
            _check_step_fits_kind(entry, loaded)
            if entry.language:
                step = LanguageStep(number, entry.language)
                step.check_codes()
                steps.append(step)
                is_all_english |= set(entry.language.keep) == {"en"}
            elif entry.quality:
                steps += _plan_quality(number, entry.quality, is_all_english)
            elif entry.repeated_lines:
                steps.append(RepeatedLinesStep(number, entry.repeated_lines.min_documents))
            elif entry.mask:
                steps.append(MaskStep(number, sorted(set(entry.mask))))
            elif options := entry.map or entry.drop_if:
                step_class = MapStep if entry.map else DropIfStep
                columns = {
                    column: field for source in loaded.recipe.sources for field, column in source.columns.items()
                }
                steps.append(step_class(number, _read_function(options, loaded), options, columns))
    return steps


def describe_steps(steps: Sequence[Step]) -> Json:
    """Return the steps' settings as the manifest records them, under names such as `2 quality: gopher`."""
    return {f"{position} {step.name}": step.settings() for position, step in enumerate(steps, 1)}


def _plan_quality(number: int, settings: QualitySettings, is_all_english: bool) -> Iterator[Step]:
    """Yield the sets of rules in FineWeb's order, so that FineWeb's own rules see the lines that C4 has left."""
    if settings.gopher:
        yield ThresholdStep(number, "gopher", settings.gopher.model_dump(exclude_none=True), is_all_english)
    if settings.c4:
        yield C4Step(number, "c4", settings.c4)
    if settings.fineweb:
        yield ThresholdStep(number, "fineweb", settings.fineweb.model_dump(exclude_none=True), is_all_english)


def _check_step_fits_kind(entry: CleanStep, loaded: LoadedRecipe) -> None:
    (key,) = entry.model_fields_set
    kind = loaded.kind
    has_documents = kind.layout == STREAM and "text" in kind.prose_fields
    if (key in ("language", "mask") and not kind.prose_fields) or (
        key in ("quality", "repeated_lines") and not has_documents
    ):
        raise InputError(
            f"`{key}` is not made for the kind {loaded.recipe.kind}. Remove it, or write a `map` or `drop_if` step."
        )


def _read_function(options: FunctionSettings, loaded: LoadedRecipe) -> UserFunction:
    function = UserFunction.read(options.function, loaded.locations.folder, options.files)
    if function.name in {*REASONS, *NOTES, *CHECKS} - {"language", "quality"}:
        raise InputError(
            f'the ledger names a step after its function, and "{function.name}" already means something there. '
            "Rename the function."
        )
    function.load()
    return function
