"""A model's attempts at questions, in one turn or several, and what they earn."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PreTrainedModel

from goldline.gold import exploring
from goldline.gold.answers import Answer
from goldline.gold.extraction import extract_sql
from goldline.gold.sandbox import QueryError
from goldline.loaders.tokens import Examples
from goldline.progress import SILENT, Progress
from goldline.schemas.traces import ASSISTANT, SYSTEM, USER, Turn
from goldline.schemas.train import EvaluateSettings
from goldline.scoring.reward import SandboxCache, database_path, dataset_limits, reward_of
from goldline.store.dataset import Dataset
from goldline.tokenizing.conversations import ConversationTokenizer
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.windows import Exchange, Window
from goldline.training.devices import explain_out_of_memory
from goldline.training.generation import Completion, Generator, Request

_ANY, _NO_ANSWER = Turn(ASSISTANT, "?"), Completion("", True)


@dataclass(frozen=True, eq=False)
class Task:
    database: Path
    opening: list[Turn]
    prompt: list[int]
    gold: Answer | None = None


@dataclass
class Rollout:
    task: Task
    draw: np.random.Generator | None = None
    exchanges: list[Exchange] = field(default_factory=list)
    """The very tokens that the model read and wrote."""
    turns: list[Turn] = field(default_factory=list)
    """After the opening."""
    answer: Completion = _NO_ANSWER
    """Its last reply that asked for no tool."""
    reward: float = 0.0

    @property
    def window(self) -> Window:
        return Window.of(self.exchanges)

    @property
    def length(self) -> int:
        return sum(len(one.reply) for one in self.exchanges)

    def trace(self) -> dict[str, Any]:
        """In the native form."""
        turns = [
            {"role": turn.role, "content": turn.content}
            | ({"tool_error": turn.errors[0].kind, "error_meta": turn.errors[0].meta} if turn.errors else {})
            | ({} if turn.taught else {"weight": 0})
            for turn in (*self.task.opening, *self.turns)
        ]
        return {"final_reward": self.reward, "turns": turns}


class RolloutWorker:
    def __init__(self, dataset: Dataset, turns: int, max_new_tokens: int = 1, temperature: float = 1.0) -> None:
        self.encoder = Encoder.stored(dataset.tokenizer_files(), dataset.manifest.tokenizer)
        self.seconds = 0.0
        """Spent on running the model's SQL and comparing its answers."""
        self._dataset, self._turns, self._system = dataset, turns, dataset.settings("sql")["system"]
        self._conversations, self._open = ConversationTokenizer(self.encoder), SandboxCache(dataset_limits(dataset))
        self._writer = Generator(dataset.tokenizer(), dataset.manifest.tokenizer.stop_ids, max_new_tokens, temperature)

    def task(self, record: Mapping[str, Any]) -> Task:
        """Of a stored row; or of a new question, which has its database's `path`."""
        path = Path(record.get("path") or database_path(self._dataset, record["database"]))
        request, gold = record.get("request", ""), record.get("answer")
        if self._turns > 1:
            request = exploring.opening_message(
                self._open.schema(path), record["question"], record["evidence"], self._turns
            )
        opening = [*([Turn(SYSTEM, self._system)] if self._system else []), Turn(USER, request)]
        return Task(path, opening, self.encoder.prompt(self._system, request).ids, gold and Answer.from_json(gold))

    def play(
        self,
        model: PreTrainedModel,
        episodes: Sequence[Rollout],
        batch_size: int,
        progress: Progress = SILENT,
        title: str = "generate",
    ) -> None:
        """Each goes on until it gives an answer that runs, is cut off, or has no turn or context left."""
        playing = [(one, one.task.prompt) for one in episodes]
        for turn in range(1, self._turns + 1):
            requests = [Request(one.window.ids + lead, one.draw) for one, lead in playing]
            replies, going_on = self._writer.write(model, requests, batch_size, progress, title), []
            outcomes: dict[tuple[Task, str], tuple[exploring.Observation | None, float | None]] = {}
            for (one, lead), ids in zip(playing, replies, strict=True):
                reply, errors = self._writer.read(ids), one.turns[-1].errors if one.turns else ()
                one.exchanges.append(Exchange(lead, ids, bool(ids)))
                one.turns.append(Turn(ASSISTANT, reply.text, (), errors, reply.ended and bool(reply.text.strip())))
                if not reply.ended:
                    one.answer = reply
                    continue
                if (key := (one.task, reply.text)) not in outcomes:
                    began, outcomes[key] = time.perf_counter(), self._outcome(*key)
                    self.seconds += time.perf_counter() - began
                seen, reward = outcomes[key]
                if reward is not None:
                    one.answer, one.reward = reply, reward
                if seen:
                    one.turns.append(Turn(USER, seen.text, (), (seen.error,) if seen.error else ()))
                if not seen or turn == self._turns:
                    continue
                if len(one.window.ids) + len(following := self._lead(seen.text)) < self.encoder.context:
                    going_on.append((one, following))
                else:
                    one.answer = Completion(one.answer.text, False)
            playing = going_on

    def demonstrations(self, split: str, progress: Progress) -> Examples:
        """For `sft`: each row as an episode that looks at its gold's tables and then answers with it."""
        rows = self._dataset.rows(split, ["question", "evidence", "database", "gold_sql"]).to_pylist()
        windows = [Window.of(self._conversations.encode(self._demonstration(record))) for record in rows]
        fitting = [(one.ids, one.targets) for one in windows if len(one.ids) <= self.encoder.context]
        if lost := len(rows) - len(fitting):
            progress.log(
                f"{lost:,} of {len(rows):,} {split} rows are left out: in several turns they pass the context."
            )
        return Examples.of(fitting)

    def _demonstration(self, record: Mapping[str, Any]) -> list[Turn]:
        task = self.task(record)
        schema, sandbox, turns = self._open.schema(task.database), self._open.sandbox(task.database), [*task.opening]
        for reply in exploring.demonstration_turns(record["gold_sql"], sandbox, self._turns):
            seen = exploring.observe(reply, schema, sandbox)
            turns += [Turn(ASSISTANT, reply), *([Turn(USER, seen.text)] if seen else [])]
        return turns

    def _outcome(self, task: Task, reply: str) -> tuple[exploring.Observation | None, float | None]:
        """What the model is told, if anything; and the reward, if the reply is an answer."""
        sandbox = self._open.sandbox(task.database)
        if self._turns > 1 and (seen := exploring.observe(reply, self._open.schema(task.database), sandbox)):
            return seen, None
        try:
            return None, reward_of(sql := extract_sql(reply), task.gold, sandbox)
        except QueryError as refusal:
            return exploring.failure_observation(refusal, sql, self._open.schema(task.database)), 0.0

    def _lead(self, text: str) -> list[int]:
        return self._conversations.encode([Turn(USER, "?"), _ANY, Turn(USER, text), _ANY])[1].lead


def explore(
    model: PreTrainedModel,
    dataset: Dataset,
    records: Sequence[Mapping[str, Any] | None],
    turns: int,
    settings: EvaluateSettings,
    progress: Progress,
    title: str = "generate",
) -> list[Completion]:
    """Each question's last answer, after greedy turns."""
    player = RolloutWorker(dataset, turns, settings.max_new_tokens)
    episodes = [Rollout(player.task(record)) if record else None for record in records]
    with explain_out_of_memory("evaluate.batch_size"):
        player.play(model, list(filter(None, episodes)), settings.batch_size, progress, title)
    return [one.answer if one else Completion("", False) for one in episodes]
