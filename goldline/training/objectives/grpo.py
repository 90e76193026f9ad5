"""GRPO: sample a group of episodes for each question, and move towards those that earned more than their group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor
from transformers import PreTrainedModel

from goldline.gold.exploring import sample_errors
from goldline.loaders.examples import row_numbers
from goldline.loaders.prompts import check_answers
from goldline.progress import SILENT, Progress
from goldline.schemas.objectives import GrpoSettings
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.tokenizing.windows import Window
from goldline.training.devices import micro_batch_token_limit
from goldline.training.distributed import Distributed
from goldline.training.models.attention import keeps_examples_apart
from goldline.training.models.logits import evaluation_mode, frozen_copy
from goldline.training.objectives import grpo_loss, sdpo
from goldline.training.objectives.hints import try_hints
from goldline.training.objectives.protocol import Batch, MicroBatch
from goldline.training.objectives.rollouts import Rollout, RolloutWorker

VALIDATION_QUESTIONS = 32
SAMPLED_PASSES = 16
"""Sampling keeps only keys and values, so it takes this many passes' tokens at once."""
_COLUMNS = ("row_id", "source", "question", "evidence", "database", "request", "answer")


class _Scorer(torch.nn.Module):
    """A pass is of episodes or of recoveries. Its `share` turns a sum over tokens into its part of the step's mean."""

    def __init__(self, model: PreTrainedModel, settings: TrainSettings) -> None:
        super().__init__()
        self.model, self._grpo = model, settings.grpo or GrpoSettings()
        self.distiller = settings.sdpo and sdpo.Distiller(model, settings.sdpo)
        used = {"loss": True, "kl": self._grpo.kl, "clipped": self._grpo.updates > 1, "divergence": settings.sdpo}
        self._names = [name for name, wanted in used.items() if wanted]

    def forward(self, share: Tensor, **given: Tensor) -> dict[str, Tensor]:
        if self.distiller and "ctx_teacher_input_ids" in given:
            sums = {name: value * share for name, value in self.distiller(**given).items()}
        else:
            now = grpo_loss.log_probabilities(self.model, given, self._grpo.temperature)
            sums = grpo_loss.policy_sums(now, given, self._grpo)
            sums |= {name: sums[name] * share for name in ("kl", "clipped")}
        return {name: sums.get(name, torch.zeros_like(share)) for name in self._names}


@dataclass(frozen=True)
class _Played:
    """What the team is told of one group."""

    place: int
    rewards: list[float]
    errors: int
    cut_off: int
    written: int
    read: int
    distilled: int
    left_out: int
    traces: list[dict[str, Any]]


class Grpo:
    on_policy = True

    def __init__(
        self,
        model: PreTrainedModel,
        dataset: Dataset,
        settings: TrainSettings,
        distributed: Distributed,
        progress: Progress = SILENT,
    ) -> None:
        assert settings.grpo
        self.scorer: torch.nn.Module = _Scorer(model, settings)
        self._model, self._dataset, self._team = model, dataset, distributed
        self._settings, self._grpo = settings, settings.grpo
        self._rows = dataset.rows("train", _COLUMNS)
        check_answers(dataset, self._rows)
        if zeros := pc.sum(pc.match_substring(self._rows["answer"], '"rows":[[0]]')).as_py():
            progress.log(
                f"The gold of {zeros:,} train questions is 0, which any count of no rows gives too. To leave them "
                "out, add `zero-count` to `sql.drop`."
            )
        self._player = RolloutWorker(dataset, settings.turns, settings.grpo.max_new_tokens, settings.grpo.temperature)
        self._reference = frozen_copy(model) if settings.grpo.kl else None
        self._collator = settings.sdpo and sdpo.collator_for(dataset, settings.sdpo)
        if settings.sdpo:
            try_hints(settings.sdpo, sample_errors(), progress)
        self._most_tokens = micro_batch_token_limit(settings, distributed.device)
        longest = dataset.manifest.tokenizer.context + settings.grpo.max_new_tokens
        # Attention costs the square of a line's length, so a line is no longer than two episodes can be.
        shares = settings.pack and keeps_examples_apart(model, longest)
        self._width = min(self._most_tokens, 2 * longest) if shares else 0

    def batches(self, done: int) -> Iterator[Batch]:
        settings, steps = self._settings, range(done, self._settings.steps)
        for step, rows in enumerate(row_numbers(len(self._rows), settings.batch_size, settings.seed, steps), done + 1):
            yield self._batch(step, self._rows.take(rows).to_pylist())

    def validation(self) -> float | None:
        """The share of the questions that greedy answers get wrong."""
        rows = self._dataset.rows("validation", _COLUMNS)
        records = rows.take(np.random.default_rng(0).permutation(len(rows))[:VALIDATION_QUESTIONS]).to_pylist()
        episodes = [Rollout(self._player.task(one)) for one in records[self._team.rank :: self._team.size]]
        self._play(episodes)
        rewards = self._team.all_gather([one.reward for one in episodes])
        return 1 - fmean(rewards) if rewards else None

    def _batch(self, step: int, records: list[dict[str, Any]]) -> Batch:
        distributed, size, began = self._team, self._grpo.group_size, self._player.seconds
        tasks = {
            place: self._player.task(records[place])
            for place in range(distributed.rank, len(records), distributed.size)
        }
        groups = {
            place: [Rollout(task, np.random.default_rng([self._settings.seed, step, place, n, 1])) for n in range(size)]
            for place, task in tasks.items()
        }
        self._play([one for group in groups.values() for one in group])
        lines, recoveries, mine = list[grpo_loss.Line](), [], []
        for place, group in groups.items():
            windows, rewards = [one.window for one in group], [one.reward for one in group]
            lines += grpo_loss.lines_of(windows, rewards, self._grpo, size * len(records), self._width)
            recoveries += (own := self._recoveries(group))
            mine.append(self._told(step, place, records[place], group, own))
        played = sorted(distributed.all_gather(mine), key=lambda one: one.place)

        def shared(passes: Sequence[MicroBatch], among: int) -> list[MicroBatch]:
            return [{**one, "share": np.array(1 / max(among, 1), np.float32)} for one in passes]

        # With no signal, a pass with no target still gives each weight a gradient, and keeps the team in step.
        policy = grpo_loss.passes_of(lines or [grpo_loss.Line.of([0])], self._most_tokens, distributed.device)
        passes = shared(list(map(self._with_baselines, policy)), sum(one.written for one in played))
        if self._collator:
            distilled = sdpo.passes_of(recoveries, self._collator, self._most_tokens, distributed.device)
            passes += shared(distilled, sum(one.distilled for one in played))
        measured = _measured(played) | {"reward_seconds": self._player.seconds - began}
        measured |= {"left_out": float(sum(one.left_out for one in played))} if self._collator else {}
        traces = [trace for one in played for trace in one.traces]
        return Batch(passes, 1, sum(one.read for one in played), False, self._grpo.updates, measured, traces)

    def _play(self, episodes: Sequence[Rollout]) -> None:
        longest = max((len(one.task.prompt) for one in episodes), default=0) + self._grpo.max_new_tokens
        if self._settings.turns > 1:
            longest = max(longest, self._dataset.manifest.tokenizer.context)
        self._player.play(self._model, episodes, max(SAMPLED_PASSES * self._most_tokens // longest, 1))

    def _recoveries(self, group: Sequence[Rollout]) -> list[Window]:
        if not self._collator:
            return []
        return [window for one in group for window in self._collator.windows([*one.task.opening, *one.turns]).windows]

    def _with_baselines(self, one: MicroBatch) -> MicroBatch:
        models = {"old": self._model if self._grpo.updates > 1 else None, "reference": self._reference}
        tensors, baselines = {name: torch.from_numpy(array).to(self._team.device) for name, array in one.items()}, {}
        for name, model in models.items():
            if model is not None:
                with evaluation_mode(model):
                    baselines[name] = grpo_loss.log_probabilities(model, tensors, self._grpo.temperature).cpu().numpy()
        return {**one, **baselines}

    def _told(
        self, step: int, place: int, record: dict[str, Any], group: Sequence[Rollout], distilled: Sequence[Window]
    ) -> _Played:
        """Answers in one turn are many and alike, so only a step's first group of them is saved."""
        about = {"step": step, "task_id": f"{record['source']}:{record['row_id']}", "database": record["database"]}
        saved = group if self._settings.turns > 1 or place == 0 else ()
        return _Played(
            place,
            [one.reward for one in group],
            errors=sum(any(turn.errors for turn in one.turns) for one in group),
            cut_off=sum(not one.answer.ended for one in group),
            written=sum(one.length for one in group),
            read=sum(len(exchange) for one in group for exchange in one.exchanges),
            distilled=sdpo.targets_in(distilled),
            left_out=sum(turn.is_recovery for one in group for turn in one.turns) - sdpo.recoveries_in(distilled),
            traces=[{"trace_id": f"{step}-{place}-{n}", **about, **one.trace()} for n, one in enumerate(saved)],
        )


def _measured(played: Sequence[_Played]) -> dict[str, float]:
    rewards = [reward for one in played for reward in one.rewards]
    return {
        "reward": fmean(rewards),
        "no_signal": fmean(len(set(one.rewards)) == 1 for one in played),
        "error_rate": sum(one.errors for one in played) / len(rewards),
        "cut_off": sum(one.cut_off for one in played) / len(rewards),
        "length": sum(one.written for one in played) / len(rewards),
    }
