"""`goldline train --dry-run`: estimate whether a recipe fits some GPUs. It trains nothing, and writes to no store."""

from dataclasses import dataclass, replace
from pathlib import Path

from goldline.config.load import LoadedRecipe
from goldline.errors import InputError
from goldline.schemas.manifest import STREAM
from goldline.schemas.recipe import DEFAULT_VOCABULARY
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.layout import DatasetFolder
from goldline.tasks.plan import DEFAULT_CONTEXT, load_tokenizer, resolve_store
from goldline.tasks.train import plan_training
from goldline.training import devices
from goldline.training.memory import remedies
from goldline.training.memory.dry_run import EVALUATION, DryRun, Phase, find_local_gpu
from goldline.training.memory.gpus import DEFAULT_GPU, Gpu, parse_gpu
from goldline.training.memory.lengths import Lengths, measure_lengths
from goldline.training.memory.remedies import Remedy
from goldline.training.memory.sizes import ModelSizes, read_sizes
from goldline.training.models.empty import build_empty_model
from goldline.training.models.loading import check_context, max_sequence_length
from goldline.training.parallel import strategy


@dataclass(frozen=True)
class DryRunReport:
    """What a dry run found. `--json` prints these fields."""

    fits: bool
    gpu: Gpu
    gpu_count: int
    usable_bytes: int
    objective: str
    parameters: int
    trained_parameters: int
    dataset: str | None
    """The version whose rows were measured, or None if every row was assumed to fill the context."""
    longest_sequence: int
    phases: list[Phase]
    training_remedies: list[Remedy]
    evaluation_remedies: list[Remedy]
    notes: list[str]


def dry_run(
    loaded: LoadedRecipe,
    gpu: Gpu | None = None,
    gpu_count: int | None = None,
    address: str | None = None,
    store: str | Path | None = None,
) -> DryRunReport:
    """Estimate a recipe's memory, by default on `train.processes` of this machine's GPU, for its latest version."""
    plan = plan_training(loaded)
    with loaded.locations.error_context("train", "distributed"):
        strategy.check_settings(plan.settings)
    with loaded.locations.error_context("train", "processes"):
        strategy.check_rows_per_process(plan.settings)
    notes: list[str] = []
    if gpu is None and (gpu := find_local_gpu()) is None:
        gpu = parse_gpu(DEFAULT_GPU)
        notes.append(f"This machine has no CUDA GPU, so this is for an {gpu.name}. --gpu names another.")

    context = plan.settings.context or loaded.recipe.tokenizer.context
    dataset = Dataset.open(address) if address else _open_latest(loaded, store, context, notes)
    settings = replace(plan.settings, context=context)
    if dataset:
        settings = settings.resolve_for_dataset(dataset.manifest.kind, dataset.manifest.layout)
        settings = replace(settings, context=settings.context_for(dataset.manifest))
    models = _EmptyModels(loaded, settings, dataset)
    settings = replace(settings, context=models.context)
    evaluation = plan.evaluation if dataset is None or plan.can_score(dataset) else None
    lengths = measure_lengths(dataset, settings, evaluation) if dataset else Lengths.of_full_context(models.context)

    gpu_count = gpu_count or settings.processes or 1
    kind = dataset.manifest.kind if dataset else loaded.recipe.kind
    job = DryRun(settings, evaluation, kind, lengths, gpu, gpu_count, models.read_sizes)
    phases = job.estimate_phases()
    too_large = {phase.name for phase in phases if not phase.fits}
    sizes = models.read_sizes(settings)
    if settings.activation_checkpointing and not sizes.supports_checkpointing:
        raise InputError(
            "This model doesn't support activation checkpointing. Remove `train.activation_checkpointing`."
        )
    return DryRunReport(
        fits=not too_large,
        gpu=gpu,
        gpu_count=gpu_count,
        usable_bytes=job.usable_bytes,
        objective=str(settings.objective),
        parameters=sizes.weights.total,
        trained_parameters=sizes.weights.trained,
        dataset=dataset.address if dataset else None,
        longest_sequence=lengths.train,
        phases=phases,
        training_remedies=remedies.find_training_remedies(job) if too_large - {EVALUATION} else [],
        evaluation_remedies=remedies.find_evaluation_remedies(job) if EVALUATION in too_large else [],
        notes=notes + _list_caveats(job, sizes),
    )


class _EmptyModels:
    """The recipe's model without weights. It is built once for each choice of adapters that the remedies try."""

    def __init__(self, loaded: LoadedRecipe, settings: TrainSettings, dataset: Dataset | None) -> None:
        self._locations = loaded.locations
        self._vocab_size = _find_vocab_size(loaded, dataset) if settings.from_scratch else 0
        self._sizes: dict[str, ModelSizes] = {}
        with self._locations.error_context("train", "model"), devices.exclusive_use_of_torch():
            model = build_empty_model(settings, settings.context or DEFAULT_CONTEXT, self._vocab_size)
            self.context = settings.context or min(DEFAULT_CONTEXT, max_sequence_length(model) or DEFAULT_CONTEXT)
            check_context(model, self.context)
        self._sizes[repr(settings.lora)] = read_sizes(model)

    def read_sizes(self, settings: TrainSettings) -> ModelSizes:
        key = repr(settings.lora)
        if key not in self._sizes:
            with self._locations.error_context("train", "model"), devices.exclusive_use_of_torch():
                self._sizes[key] = read_sizes(build_empty_model(settings, self.context, self._vocab_size))
        return self._sizes[key]


def _open_latest(
    loaded: LoadedRecipe, store: str | Path | None, context: int | None, notes: list[str]
) -> Dataset | None:
    """Open the recipe's latest version, unless there is none or its rows were fitted to another context."""
    folder = DatasetFolder(resolve_store(loaded, store) / loaded.recipe.name)
    assumption = "so every row is assumed to fill the context"
    if folder.latest_if_any() is None:
        if loaded.kind.layout != STREAM:
            notes.append(f"{loaded.recipe.name} is not built yet, {assumption}. Build it for a closer estimate.")
        return None
    dataset = Dataset(folder, folder.manifest())
    built_for = dataset.manifest.tokenizer.context
    if dataset.manifest.layout != STREAM and context not in (None, built_for):
        notes.append(f"{dataset.name} was built for a context of {built_for:,}, not {context:,}, {assumption}.")
        return None
    return dataset


def _find_vocab_size(loaded: LoadedRecipe, dataset: Dataset | None) -> int:
    if dataset:
        return dataset.manifest.tokenizer.vocab_size
    if vocabulary := load_tokenizer(loaded):
        return vocabulary.tokenizer().get_vocab_size()
    return loaded.recipe.tokenizer.train or DEFAULT_VOCABULARY


def _list_caveats(job: DryRun, sizes: ModelSizes) -> list[str]:
    settings = job.settings
    caveats = []
    if settings.device in ("cpu", "mps"):
        caveats.append(f"`train.device` is {settings.device}, so the recipe as it is would not use these GPUs.")
    if job.gpu_count > settings.batch_size:
        caveats.append(
            f"`train.batch_size` is {settings.batch_size}, so some of the {job.gpu_count} GPUs would get no row, and "
            f"`--processes {job.gpu_count}` would be refused. Raise it to at least {job.gpu_count}."
        )
    if job.gpu_count > 1 and (obstacle := strategy.find_sharding_obstacle(settings)):
        caveats.append(f"Each GPU gets the whole model, because {obstacle}.")
    if sizes.is_recurrent:
        caveats.append("The model has recurrent layers, whose activations can be far larger than this estimate.")
    return caveats
