"""Group Relative Policy Optimization (GRPO) on SQL questions.

Each step samples a group of rollouts for each question, and rewards those whose SQL gives the gold's answer, on the
real database and on its test suite. The update moves the model towards the rollouts that beat their group's mean
reward. With `train.sdpo`, the same step also distills the replies that follow an error in those rollouts.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from transformers import PreTrainedModel

from goldline.gold.exploring import sample_errors
from goldline.gold.suites.suite import Suite
from goldline.loaders.prompts import SUITE_COLUMN, check_answers, list_gold_columns
from goldline.progress import Progress, SilentProgress
from goldline.schemas.objectives import GrpoSettings
from goldline.schemas.train import TrainSettings
from goldline.tokenizing.windows import Window
from goldline.training.fast_paths import varlen
from goldline.training.memory.estimate import SAMPLING_BATCH_FACTOR
from goldline.training.models.attention import supports_packing
from goldline.training.models.logits import evaluation_mode, frozen_copy
from goldline.training.objectives import grpo_loss, sdpo
from goldline.training.objectives.base import BaseObjective
from goldline.training.objectives.batching import draw_train_batches, sample_validation_rows, to_device
from goldline.training.objectives.grpo_loss import PackedSequence
from goldline.training.objectives.hints import check_hints
from goldline.training.objectives.protocol import Batch, MicroBatch
from goldline.training.objectives.rollouts import Rollout, RolloutWorker
from goldline.training.parallel.sharding import gathered

MAX_VALIDATION_QUESTIONS = 32
_COLUMNS = ("row_id", "source", "question", "evidence", "database", "request")


@dataclass(frozen=True)
class _GroupSummary:
    """The statistics of one question's rollouts, which are gathered from all ranks."""

    question_index: int
    """The question's position in the step's batch."""
    rewards: list[float]
    rollouts_with_errors: int
    rollouts_cut_off: int
    completion_tokens: int
    total_tokens: int
    distilled_tokens: int
    skipped_recoveries: int
    traces: list[dict[str, Any]]
    """The rollouts to append to `episodes.jsonl`."""


class _WithoutBars(SilentProgress):
    """Forwards messages but hides progress bars, because sampling would open a new bar in every step."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def log(self, message: str) -> None:
        self._progress.log(message)

    def warn(self, message: str) -> None:
        self._progress.warn(message)


class Grpo(BaseObjective):
    """The `grpo` objective."""

    on_policy = True

    def _setup(self, model: PreTrainedModel) -> None:
        dataset, settings, progress = self._dataset, self._settings, self._progress
        assert settings.grpo
        self.loss_module = GrpoLoss(model, settings)
        self._model = model
        self._grpo = settings.grpo
        self._columns = [*_COLUMNS, *list_gold_columns(dataset)]
        self._rows = dataset.rows("train", self._columns)
        check_answers(dataset, self._rows)
        _warn_about_zero_answers(self._rows, progress)

        self._worker = RolloutWorker(dataset, settings.turns, self._grpo.max_new_tokens, self._grpo.temperature)
        self._sdpo_collator = sdpo.make_collator(dataset, settings.sdpo) if settings.sdpo else None
        if settings.sdpo:
            check_hints(settings.sdpo, sample_errors(), progress)

        max_rollout_length = dataset.manifest.tokenizer.context + self._grpo.max_new_tokens
        if settings.pack and supports_packing(model, max_rollout_length):
            varlen.enable(model, progress)
            # A packed sequence is at most two full rollouts long, since it can't be split if memory runs out, and
            # since with a mask the cost of attention is quadratic in its length.
            self._max_packed_length = min(self._max_tokens, 2 * max_rollout_length)
        else:
            self._max_packed_length = 0  # Each rollout gets a sequence of its own.
        self._reference_model = frozen_copy(model) if self._grpo.kl else None

    def batches(self, steps_done: int) -> Iterator[Batch]:
        all_rows = np.arange(len(self._rows))
        rows_by_step = draw_train_batches(self._dataset, all_rows, self._settings, steps_done, self._progress)
        for step, rows in enumerate(rows_by_step, steps_done + 1):
            yield self._make_batch(step, self._rows.take(rows).to_pylist())

    def validation(self) -> float | None:
        """Return the fraction of a fixed sample of validation questions that greedy decoding gets wrong."""
        rows = self._dataset.rows("validation", self._columns)
        records = rows.take(sample_validation_rows(len(rows), MAX_VALIDATION_QUESTIONS)).to_pylist()
        rank_records = records[self._distributed.rank :: self._distributed.size]
        rollouts = [Rollout(self._worker.make_task(record)) for record in rank_records]
        self._run_rollouts(rollouts)
        rewards = self._distributed.all_gather([rollout.reward for rollout in rollouts])
        return 1 - fmean(rewards) if rewards else None

    def _make_batch(self, step: int, records: list[dict[str, Any]]) -> Batch:
        """Sample and reward rollouts for this rank's share of the questions, and turn them into micro-batches."""
        reward_seconds_before = self._worker.reward_seconds
        rollouts_in_step = self._grpo.group_size * len(records)
        sequences: list[PackedSequence] = []
        recoveries: list[Window] = []
        rank_summaries: list[_GroupSummary] = []
        for index, group in self._sample_groups(step, records).items():
            windows = [rollout.window for rollout in group]
            rewards = [rollout.reward for rollout in group]
            sequences += grpo_loss.pack_group(windows, rewards, self._grpo, rollouts_in_step, self._max_packed_length)
            group_recoveries = self._find_recoveries(group)
            recoveries += group_recoveries
            rank_summaries.append(self._summarize_group(step, index, records[index], group, group_recoveries))
        summaries = sorted(self._distributed.all_gather(rank_summaries), key=lambda summary: summary.question_index)

        completion_tokens = sum(summary.completion_tokens for summary in summaries)
        micro_batches = _add_token_weight(self._make_policy_micro_batches(sequences), completion_tokens)
        metrics = _compute_rollout_metrics(summaries)
        metrics["reward_seconds"] = self._worker.reward_seconds - reward_seconds_before
        if self._sdpo_collator:
            device = self._distributed.device
            distillation = sdpo.make_micro_batches(recoveries, self._sdpo_collator, self._max_tokens, device)
            micro_batches += _add_token_weight(distillation, sum(summary.distilled_tokens for summary in summaries))
            metrics["left_out"] = float(sum(summary.skipped_recoveries for summary in summaries))
        return Batch(
            micro_batches,
            target_count=1,  # `GrpoLoss` has already normalized the loss.
            token_count=sum(summary.total_tokens for summary in summaries),
            updates=self._grpo.updates,
            metrics=metrics,
            rollouts=[trace for summary in summaries for trace in summary.traces],
        )

    def _sample_groups(self, step: int, records: list[dict[str, Any]]) -> dict[int, list[Rollout]]:
        """Sample a group of rollouts for each of this rank's questions, keyed by the question's index in `records`."""
        groups = {}
        for index in range(self._distributed.rank, len(records), self._distributed.size):
            task = self._worker.make_task(records[index])
            seeds = ([self._settings.seed, step, index, sample, 1] for sample in range(self._grpo.group_size))
            groups[index] = [Rollout(task, np.random.default_rng(seed)) for seed in seeds]
        self._run_rollouts([rollout for group in groups.values() for rollout in group])
        return groups

    def _run_rollouts(self, rollouts: Sequence[Rollout]) -> None:
        """Run the rollouts to their end, in batches that fit in memory even if each reaches its full length."""
        max_length = max((len(rollout.task.prompt) for rollout in rollouts), default=0) + self._grpo.max_new_tokens
        if self._settings.turns > 1:
            max_length = max(max_length, self._dataset.manifest.tokenizer.context)
        batch_size = max(SAMPLING_BATCH_FACTOR * self._max_tokens // max_length, 1)
        with gathered(self._model) as model:
            self._worker.run(model, rollouts, batch_size, _WithoutBars(self._progress))

    def _find_recoveries(self, group: Sequence[Rollout]) -> list[Window]:
        """Return the windows for SDPO to distill, whose targets are the replies that follow an error."""
        if not self._sdpo_collator:
            return []
        return [window for rollout in group for window in self._sdpo_collator.make_windows(rollout.all_turns).windows]

    def _make_policy_micro_batches(self, sequences: Sequence[PackedSequence]) -> list[MicroBatch]:
        """Collate the sequences, and add the log-probabilities that the loss compares the current policy with."""
        # If no rollout has an advantage, a sequence with no targets takes their place. Its backward pass still gives
        # every weight a gradient, which keeps this rank in sync with the others.
        sequences = sequences or [PackedSequence.from_prompt([0])]
        micro_batches = list(grpo_loss.make_micro_batches(sequences, self._max_tokens, self._distributed.device))
        if self._grpo.updates > 1:
            micro_batches = self._add_log_probs("old_log_probs", self._model, micro_batches)
        if self._reference_model is not None:
            micro_batches = self._add_log_probs("reference_log_probs", self._reference_model, micro_batches)
        return micro_batches

    def _add_log_probs(self, name: str, model: torch.nn.Module, micro_batches: list[MicroBatch]) -> list[MicroBatch]:
        with gathered(model) as whole:
            return [{**arrays, name: self._compute_fixed_log_probs(whole, arrays)} for arrays in micro_batches]

    def _compute_fixed_log_probs(self, model: torch.nn.Module, micro_batch: MicroBatch) -> np.ndarray:
        """Compute the targets' log-probabilities without dropout or gradients."""
        tensors = to_device(micro_batch, self._distributed.device)
        with evaluation_mode(model):
            return grpo_loss.compute_log_probs(model, tensors, self._grpo.temperature).cpu().numpy()

    def _summarize_group(
        self, step: int, index: int, record: dict[str, Any], group: Sequence[Rollout], distilled: Sequence[Window]
    ) -> _GroupSummary:
        # Single-turn rollouts are numerous and alike, so only the first group of each step is saved.
        saved_rollouts = group if self._settings.turns > 1 or index == 0 else ()
        origin = {"step": step, "task_id": f"{record['source']}:{record['row_id']}", "database": record["database"]}
        recovery_count = sum(turn.is_recovery for rollout in group for turn in rollout.turns)
        return _GroupSummary(
            question_index=index,
            rewards=[rollout.reward for rollout in group],
            rollouts_with_errors=sum(any(turn.errors for turn in rollout.turns) for rollout in group),
            rollouts_cut_off=sum(not rollout.answer.ended for rollout in group),
            completion_tokens=sum(rollout.completion_tokens for rollout in group),
            total_tokens=sum(len(exchange) for rollout in group for exchange in rollout.exchanges),
            distilled_tokens=sdpo.count_target_tokens(distilled),
            skipped_recoveries=recovery_count - sdpo.count_recoveries(distilled),
            traces=[
                {"trace_id": f"{step}-{index}-{sample}", **origin, **rollout.to_trace()}
                for sample, rollout in enumerate(saved_rollouts)
            ],
        )


class GrpoLoss(torch.nn.Module):
    """The loss module for `grpo`. A micro-batch holds either rollouts for the policy loss or recoveries for SDPO."""

    def __init__(self, model: PreTrainedModel, settings: TrainSettings) -> None:
        super().__init__()
        self.model = model
        self.distillation_loss = sdpo.DistillationLoss(model, settings.sdpo) if settings.sdpo else None
        self._grpo = settings.grpo or GrpoSettings()
        self._metric_names = ["loss"]
        if self._grpo.kl:
            self._metric_names.append("kl")
        if self._grpo.updates > 1:
            self._metric_names.append("clipped")
        if settings.sdpo:
            self._metric_names.append("divergence")

    def forward(self, token_weight: Tensor, **batch: Tensor) -> dict[str, Tensor]:
        """Return this micro-batch's contribution to each of the step's metrics.

        `token_weight` turns a sum over tokens into part of a mean over the step. The policy loss doesn't use it,
        because its tokens have their own weights.
        """
        if self.distillation_loss is not None and "ctx_teacher_input_ids" in batch:
            metrics = {name: total * token_weight for name, total in self.distillation_loss(**batch).items()}
        else:
            log_probs = grpo_loss.compute_log_probs(self.model, batch, self._grpo.temperature)
            metrics = grpo_loss.compute_policy_loss(log_probs, batch, self._grpo)
            metrics |= {name: metrics[name] * token_weight for name in ("kl", "clipped")}
        return {name: metrics.get(name, torch.zeros_like(token_weight)) for name in self._metric_names}


def _add_token_weight(micro_batches: Iterable[MicroBatch], tokens_in_step: int) -> list[MicroBatch]:
    token_weight = 1 / max(tokens_in_step, 1)
    return [{**micro_batch, "token_weight": np.array(token_weight, np.float32)} for micro_batch in micro_batches]


def _compute_rollout_metrics(summaries: Sequence[_GroupSummary]) -> dict[str, float]:
    """Average over a step's rollouts. `no_signal` is the fraction of groups in which all rewards are equal."""
    rewards = [reward for summary in summaries for reward in summary.rewards]
    return {
        "reward": fmean(rewards),
        "no_signal": fmean(len(set(summary.rewards)) == 1 for summary in summaries),
        "error_rate": sum(summary.rollouts_with_errors for summary in summaries) / len(rewards),
        "cut_off": sum(summary.rollouts_cut_off for summary in summaries) / len(rewards),
        "length": sum(summary.completion_tokens for summary in summaries) / len(rewards),
    }


def _warn_about_zero_answers(rows: pa.Table, progress: Progress) -> None:
    """Report the questions whose answer is 0, unless a test suite can tell a right count from a lucky one."""
    zeros = rows.filter(pc.match_substring(rows["answer"], '"rows":[[0]]')).to_pylist()
    count = sum(not (row.get(SUITE_COLUMN) and Suite.from_json(row[SUITE_COLUMN]).can_judge) for row in zeros)
    if count:
        progress.log(
            f"The gold answer of {count:,} train questions is 0, and they have no test suite that can judge them, so a "
            "query that counts the wrong rows and finds none earns their reward. To drop these questions, add "
            "`zero-count` to `sql.drop`. With `sql.keep_with_suite`, those that a suite can judge still stay."
        )
