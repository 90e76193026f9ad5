"""Find the changes that would make a recipe fit its GPUs, by estimating it again with each of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations

from goldline.schemas.train import LoraSettings
from goldline.training.memory.dry_run import EVALUATION, DryRun, Phase
from goldline.training.memory.estimate import MICRO_BATCH_SIZES
from goldline.training.memory.lengths import Lengths
from goldline.training.parallel import strategy

_GPU_COUNTS = (2, 4, 8, 16, 32, 64, 128, 256)
_SHORTEST_CONTEXT = 256


@dataclass(frozen=True)
class Remedy:
    """Changes with which a recipe's training, or its evaluation, fits."""

    changes: Mapping[str, object]
    """New values of recipe keys, as `--set` takes them. None removes a key."""
    gpu_count: int
    peak_bytes: int


def find_training_remedies(dry_run: DryRun) -> list[Remedy]:
    """List the alternatives that fit, each without a needless change. Those that leave the result alone come first."""
    dry_run = replace(dry_run, evaluation=None)
    remedies = [*_try_settings(dry_run), *_try_more_gpus(dry_run)]
    if dry_run.settings.lora or dry_run.settings.from_scratch or not remedies:
        remedies += _try_shorter_contexts(dry_run)
    return sorted(remedies, key=lambda remedy: any("lora" in key or "context" in key for key in remedy.changes))


def find_evaluation_remedies(dry_run: DryRun) -> list[Remedy]:
    """List the largest `evaluate.batch_size` that fits, among its halvings, if there is one."""
    evaluation = dry_run.evaluation
    while evaluation and evaluation.batch_size > 1:
        evaluation = replace(evaluation, batch_size=evaluation.batch_size // 2)
        phase = next(p for p in replace(dry_run, evaluation=evaluation).estimate_phases() if p.name == EVALUATION)
        if phase.fits:
            return [Remedy({"evaluate.batch_size": evaluation.batch_size}, dry_run.gpu_count, phase.memory.total)]
    return []


def _try_settings(dry_run: DryRun, with_lora: bool = True) -> Iterator[Remedy]:
    """Yield each set of changes to the settings that fits, and has no part that would fit alone."""
    options = [option for option in _list_options(dry_run).items() if with_lora or "lora" not in option[0]]
    found: list[set[str]] = []
    for size in range(len(options) + 1):
        for changes in map(dict, combinations(options, size)):
            implied = changes.keys() | ({"train.lora"} if "train.lora.nf4" in changes else set())
            if any(keys <= implied for keys in found) or {"train.lora", "train.lora.nf4"} <= changes.keys():
                continue
            phases = _apply(dry_run, changes).estimate_phases()
            if all(phase.fits for phase in phases) and not _needs_sharded_nf4(dry_run, changes):
                found.append(set(changes))
                yield Remedy(changes, dry_run.gpu_count, _find_peak(phases))


def _list_options(dry_run: DryRun) -> dict[str, object]:
    settings = dry_run.settings
    options: dict[str, object] = {}
    if (settings.micro_batch_tokens or 0) > MICRO_BATCH_SIZES[0]:
        options["train.micro_batch_tokens"] = None
    if dry_run.gpu_count > 1 and settings.distributed != "fsdp" and not strategy.find_sharding_obstacle(settings):
        options["train.distributed"] = "fsdp"
    if not settings.activation_checkpointing and dry_run.read_sizes(settings).supports_checkpointing:
        options["train.activation_checkpointing"] = True
    if not settings.uses_encoder and (settings.sft_first or not settings.from_scratch):
        if not settings.lora:
            options["train.lora"] = {}
        if not (settings.lora and settings.lora.nf4):
            options["train.lora.nf4"] = True
    return options


def _apply(dry_run: DryRun, changes: Mapping[str, object]) -> DryRun:
    settings = dry_run.settings
    if "train.micro_batch_tokens" in changes:
        settings = replace(settings, micro_batch_tokens=None)
    if "train.distributed" in changes:
        settings = replace(settings, distributed="fsdp")
    if "train.activation_checkpointing" in changes:
        settings = replace(settings, activation_checkpointing=True)
    if "train.lora" in changes:
        settings = replace(settings, lora=LoraSettings())
    if "train.lora.nf4" in changes:
        settings = replace(settings, lora=replace(settings.lora or LoraSettings(), nf4=True))
    return replace(dry_run, settings=settings)


def _needs_sharded_nf4(dry_run: DryRun, changes: Mapping[str, object]) -> bool:
    """Return whether the changes would ask for both FSDP and NF4, which training refuses."""
    return "train.lora.nf4" in changes and _apply(dry_run, changes).settings.distributed == "fsdp"


def _try_more_gpus(dry_run: DryRun) -> list[Remedy]:
    """Return the fewest GPUs that fit without LoRA being added, with any other change that they need."""
    for count in (count for count in _GPU_COUNTS if count > dry_run.gpu_count):
        settings = replace(dry_run.settings, batch_size=max(dry_run.settings.batch_size, count))
        if remedy := next(_try_settings(replace(dry_run, settings=settings, gpu_count=count), with_lora=False), None):
            # Each GPU needs a row of its own.
            larger_batch = {"train.batch_size": count} if count > dry_run.settings.batch_size else {}
            return [replace(remedy, changes={**remedy.changes, **larger_batch})]
    return []


def _try_shorter_contexts(dry_run: DryRun) -> list[Remedy]:
    """Return the longest context that fits, among the powers of two, with any other change that it needs."""
    lengths = dry_run.lengths
    context = 2 ** ((lengths.train - 1).bit_length() - 1)
    while context >= _SHORTEST_CONTEXT:
        shorter = replace(
            dry_run,
            settings=replace(dry_run.settings, context=context),
            lengths=Lengths(context, min(lengths.targets, context), lengths.held_out),
        )
        if remedy := next(_try_settings(shorter), None):
            return [replace(remedy, changes={**remedy.changes, "train.context": context})]
        context //= 2
    return []


def _find_peak(phases: list[Phase]) -> int:
    return max(phase.memory.total for phase in phases)
