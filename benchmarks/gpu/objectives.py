"""Check that each objective trains on the device as it does on the CPU, and resumes there."""

import shutil
import statistics
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch

from benchmarks.gpu.context import CheckContext, Finding, judge
from goldline.schemas.objectives import OBJECTIVES, GrpoSettings, SdpoSettings
from goldline.schemas.run import StepMetrics
from goldline.schemas.train import LoraSettings, TrainSettings
from goldline.store.dataset import Dataset
from goldline.training.loop import train

SMALL_MODEL = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 128}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
SETTINGS_AFTER_SFT: dict[str, dict[str, Any]] = {
    "grpo": {"grpo": GrpoSettings(max_new_tokens=12, updates=2, kl=0.01), "batch_size": 4, "learning_rate": 0.002},
    "sdpo": {"sdpo": SdpoSettings(hints={"default": "Add one."}), "learning_rate": 0.0005},
    # A low rate keeps the loss away from 0, where any rounding would be a large relative difference.
    "dpo": {"learning_rate": 0.0001},
}
"""The settings of the objectives that start from an `sft` run."""

COMPARED_STEPS = 3
"""Every update amplifies the rounding of those before it, so two runs are compared only this far from equal weights."""
LOSS_TOLERANCE = 0.02
GRADIENT_NORM_TOLERANCE = 0.15
GRPO_STEPS = 16
MIN_REWARD_GAIN = 0.15


def check_objective(context: CheckContext, objective: str, **changes: Any) -> Finding:
    """Check one objective on a synthetic dataset, with these changes to its settings."""
    dataset = context.write_dataset(objective, 64, 200)
    settings = TrainSettings(
        SMALL_MODEL, steps=2 * COMPARED_STEPS, checkpoint_every=COMPARED_STEPS, learning_rate=0.005
    )
    if OBJECTIVES[objective].uses_encoder:  # Its dropout is on by default, and each device would draw other masks.
        settings = replace(settings, overrides=NO_DROPOUT)
    if objective in SETTINGS_AFTER_SFT or "lora" in changes:
        # With the default small weights, a head that LoRA leaves frozen can barely tell two digits apart.
        steps = 80 if objective in SETTINGS_AFTER_SFT else 1
        start = replace(settings, steps=steps, checkpoint_every=steps, overrides={"initializer_range": 0.1})
        start_run = train(dataset, replace(start, device="cpu"))
        settings = replace(settings, model=str(start_run.model), objective=objective)
    settings = replace(settings, **SETTINGS_AFTER_SFT.get(objective, {}), **changes)
    if objective == "grpo":
        return _check_reward_rises(context, dataset, replace(settings, steps=GRPO_STEPS, checkpoint_every=GRPO_STEPS))
    return _check_matches_cpu(context, dataset, settings)


def check_nf4(context: CheckContext) -> Finding:
    if not find_spec("bitsandbytes"):
        return Finding("skipped", "bitsandbytes is not installed", {})
    return check_objective(context, "sft", lora=LoraSettings(nf4=True))


def check_two_processes(context: CheckContext, strategy: str, objective: str = "sft") -> Finding:
    """Check two processes. On a GPU, `pretrain` also compiles the model, as it does by default."""
    if context.is_gpu and torch.cuda.device_count() < 2:
        return Finding("skipped", "there is only one GPU", {})
    compiles = None if objective == "pretrain" else False
    return check_objective(context, objective, processes=2, distributed=strategy, compile=compiles)


def _check_matches_cpu(context: CheckContext, dataset: Dataset, settings: TrainSettings) -> Finding:
    """Compare the first steps with the CPU's, and the steps after a resumption with those of the unbroken run."""
    run = train(dataset, replace(settings, device="cpu", processes=None))
    on_cpu = run.metrics()
    shutil.rmtree(run.path)

    unbroken = context.train(dataset, settings).metrics()
    shutil.rmtree(run.model)
    shutil.rmtree(max(run.checkpoints.iterdir()))
    resumed = context.train(dataset, settings).metrics()

    loss_error, norm_error = _compare(unbroken[:COMPARED_STEPS], on_cpu[:COMPARED_STEPS])
    resumed_loss_error, resumed_norm_error = _compare(resumed[COMPARED_STEPS:], unbroken[COMPARED_STEPS:])
    return judge(
        max(loss_error, resumed_loss_error) < LOSS_TOLERANCE
        and max(norm_error, resumed_norm_error) < GRADIENT_NORM_TOLERANCE,
        f"loss within {loss_error:.2%} and gradient norm within {norm_error:.2%} of the CPU's; after resuming, within "
        f"{resumed_loss_error:.2%} and {resumed_norm_error:.2%} of the unbroken run's",
        loss_error=loss_error,
        gradient_norm_error=norm_error,
        resumed_loss_error=resumed_loss_error,
        resumed_gradient_norm_error=resumed_norm_error,
    )


def _compare(actual: Sequence[StepMetrics], expected: Sequence[StepMetrics]) -> tuple[float, float]:
    """Return the largest relative differences in the loss and in the gradient norm."""
    pairs = list(zip(actual, expected, strict=True))
    return (
        max(abs(step.loss / expected_step.loss - 1) for step, expected_step in pairs),
        max(abs(step.gradient_norm / expected_step.gradient_norm - 1) for step, expected_step in pairs),
    )


def _check_reward_rises(context: CheckContext, dataset: Dataset, settings: TrainSettings) -> Finding:
    """Check only that the reward rises, because devices round differently and so soon draw different samples."""
    rewards = [metrics.objective["reward"] for metrics in context.train(dataset, settings).metrics()]
    first, final = rewards[0], statistics.fmean(rewards[-4:])
    summary = f"the reward goes from {first:.2f} to {final:.2f}"
    return judge(final > first + MIN_REWARD_GAIN, summary, first_reward=first, final_reward=final)
