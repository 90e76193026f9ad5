"""Rollouts: a model's attempts at SQL questions, and their rewards.

In a single-turn rollout the prompt shows the database's schema, and the model replies with a query. In a multi-turn
rollout it may first explore the database with the tools in `goldline.gold.exploring`, and may retry a query that fails.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from transformers import PreTrainedModel

from goldline.gold import exploring
from goldline.gold.answers import Answer
from goldline.gold.engines.database import Database
from goldline.gold.extraction import extract_sql
from goldline.gold.prompting.descriptions import Descriptions
from goldline.gold.sandbox import QueryError
from goldline.gold.schema_text import SchemaText
from goldline.loaders.prompts import expects_reasoning
from goldline.loaders.tokens import Examples
from goldline.progress import SILENT, Progress
from goldline.schemas.traces import ASSISTANT, SYSTEM, USER, Turn
from goldline.schemas.train import EvaluateSettings
from goldline.scoring.judging import Gold
from goldline.scoring.sandboxes import SandboxCache, get_descriptions, get_query_limits, get_record_database
from goldline.store.dataset import Dataset
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.windows import Exchange, Window
from goldline.training.devices import explain_out_of_memory
from goldline.training.generation import Completion, Generator, Request

_NO_ANSWER = Completion("", ended=True)


@dataclass(frozen=True, eq=False)
class Task:
    """A question, ready to be given to the model. The rollouts of a group share one task."""

    database: Database
    opening_turns: list[Turn]
    """The system message, if there is one, and the user's request."""
    prompt: list[int]
    """The token ids of the opening turns."""
    gold: Gold | None = None
    descriptions: Descriptions | None = None
    """What DESCRIBE shows with the database's own comments. With None, it shows neither."""


@dataclass
class Rollout:
    """One attempt at a task. It starts empty, and `RolloutWorker.run` fills it in."""

    task: Task
    rng: np.random.Generator | None = None
    """The random generator for sampling. Without one, decoding is greedy."""
    exchanges: list[Exchange] = field(default_factory=list)
    """The exact token ids that the model read and generated in each turn."""
    turns: list[Turn] = field(default_factory=list)
    """The conversation after the opening turns, as text."""
    answer: Completion = _NO_ANSWER
    """The model's last reply that was not a tool call."""
    reward: float = 0.0

    @property
    def window(self) -> Window:
        """The rollout as one token sequence, whose targets are the tokens that the model generated."""
        return Window.of(self.exchanges)

    @property
    def all_turns(self) -> list[Turn]:
        return [*self.task.opening_turns, *self.turns]

    @property
    def completion_tokens(self) -> int:
        """The number of tokens that the model generated, over all turns."""
        return sum(len(exchange.reply) for exchange in self.exchanges)

    def to_trace(self) -> dict[str, Any]:
        """Convert the rollout to Goldline's native trace format, which a `traces` recipe can read as a source."""
        messages = []
        for turn in self.all_turns:
            message: dict[str, Any] = {"role": turn.role, "content": turn.content}
            if turn.errors:
                message |= {"tool_error": turn.errors[0].kind, "error_meta": turn.errors[0].meta}
            if not turn.is_target:
                message["weight"] = 0
            messages.append(message)
        return {"final_reward": self.reward, "turns": messages}


@dataclass(frozen=True)
class _Outcome:
    """The result of executing one reply."""

    observation: exploring.Observation | None
    """The tool output or error to show the model. It is None if the reply was an answer that ran."""
    reward: float | None
    """The reward, or None if the reply was a tool call and not an answer."""


class RolloutWorker:
    """Generates a model's replies to questions, runs them on the dataset's databases, and rewards them."""

    def __init__(self, dataset: Dataset, max_turns: int, max_new_tokens: int = 1, temperature: float = 1.0) -> None:
        self.encoder = Encoder.from_stored(dataset.tokenizer_files(), dataset.manifest.tokenizer)
        self.reward_seconds = 0.0
        """The time spent so far on running the model's SQL and comparing its results with the gold."""
        self._dataset = dataset
        self._max_turns = max_turns
        self._system_prompt = dataset.settings("sql")["system"]
        # Demonstrations of several turns have no reasoning.
        self._thinking = max_turns == 1 and expects_reasoning(dataset)
        is_described = max_turns > 1 and dataset.settings("sql").get("descriptions")
        self._descriptions = get_descriptions(dataset) if is_described else None
        self._databases = SandboxCache(get_query_limits(dataset))
        stop_ids = dataset.manifest.tokenizer.stop_ids
        self._generator = Generator(dataset.tokenizer(), stop_ids, max_new_tokens, temperature)

    def make_task(self, record: Mapping[str, Any]) -> Task:
        """Make a task from a row of the dataset, or from a new question whose `path` field locates its database."""
        database = get_record_database(self._dataset, record)
        descriptions = self._find_descriptions(record)
        if self._max_turns > 1:
            schema = self._databases.get_schema(database, descriptions)
            request = exploring.write_opening_message(schema, record["question"], record["evidence"], self._max_turns)
        else:
            request = record.get("request", "")
        opening_turns = [Turn(SYSTEM, self._system_prompt)] if self._system_prompt else []
        opening_turns.append(Turn(USER, request))
        gold = Gold.from_row(Answer.from_json(record["answer"]), record) if record.get("answer") else None
        return Task(
            database,
            opening_turns,
            self.encoder.prompt(self._system_prompt, request, self._thinking).ids,
            gold,
            descriptions,
        )

    def run(
        self,
        model: PreTrainedModel,
        rollouts: Sequence[Rollout],
        batch_size: int,
        progress: Progress = SILENT,
        title: str = "generate",
    ) -> None:
        """Continue each rollout, in place, until it ends.

        A rollout ends when the model gives an answer that runs, when a reply is cut off, or when no turn or no context
        is left.
        """
        # Each unfinished rollout is paired with the tokens that the model reads before its next reply.
        active = [(rollout, rollout.task.prompt) for rollout in rollouts]
        for turn_number in range(1, self._max_turns + 1):
            requests = [Request(rollout.window.ids + input_ids, rollout.rng) for rollout, input_ids in active]
            replies = self._generator.generate(model, requests, batch_size, progress, title)
            outcome_cache: dict[tuple[Task, str], _Outcome] = {}
            still_active = []
            for (rollout, input_ids), reply_ids in zip(active, replies, strict=True):
                observation = self._record_reply(rollout, input_ids, reply_ids, outcome_cache)
                if observation is None or turn_number == self._max_turns:
                    continue
                next_input_ids = self.encoder.follow_up(observation.text).ids
                if len(rollout.window.ids) + len(next_input_ids) < self.encoder.context:
                    still_active.append((rollout, next_input_ids))
                else:
                    rollout.answer = Completion(rollout.answer.text, ended=False)
            active = still_active

    def make_demonstrations(self, split: str, progress: Progress) -> Examples:
        """Make multi-turn SFT examples, in which the assistant inspects the gold's tables and then gives the gold."""
        records = self._dataset.rows(split, ["question", "evidence", "database", "gold_sql"]).to_pylist()
        windows = map(self._make_demonstration, records)
        context = self.encoder.context
        examples = Examples.of(
            [(window.ids, window.targets) if len(window.ids) <= context else ([], []) for window in windows]
        )
        if skipped := len(records) - len(examples):
            progress.warn(
                f"Skipping {skipped:,} of {len(records):,} {split} rows, because their multi-turn conversations are "
                "longer than the context."
            )
        return examples

    def _make_demonstration(self, record: Mapping[str, Any]) -> Window:
        """Tokenize a demonstration turn by turn, so that it has the tokens that the same rollout would have."""
        task = self.make_task(record)
        schema, sandbox = self._get_schema(task), self._databases.get_sandbox(task.database)
        prompt = self.encoder.prompt(self._system_prompt, task.opening_turns[-1].content)
        exchanges = []
        for reply in exploring.write_demonstration_turns(record["gold_sql"], sandbox, self._max_turns):
            exchanges.append(Exchange(prompt.ids, self.encoder.answer(prompt, reply)))
            if observation := exploring.run_tool_call(reply, schema, sandbox):
                prompt = self.encoder.follow_up(observation.text)
        return Window.of(exchanges)

    def _record_reply(
        self,
        rollout: Rollout,
        input_ids: list[int],
        reply_ids: list[int],
        outcome_cache: dict[tuple[Task, str], _Outcome],
    ) -> exploring.Observation | None:
        """Add a reply and its outcome to the rollout. Return what to show the model next, or None if it is finished.

        The rollouts of a group often give the same reply, which `outcome_cache` saves from running again.
        """
        reply = self._generator.decode(reply_ids)
        preceding_errors = rollout.turns[-1].errors if rollout.turns else ()
        is_complete = reply.ended and bool(reply.text.strip())
        rollout.exchanges.append(Exchange(input_ids, reply_ids, is_target=bool(reply_ids)))
        rollout.turns.append(Turn(ASSISTANT, reply.text, errors=preceding_errors, is_target=is_complete))
        if not reply.ended:
            rollout.answer = reply
            return None

        key = (rollout.task, reply.text)
        if key not in outcome_cache:
            start_time = time.perf_counter()
            outcome_cache[key] = self._execute_reply(rollout.task, reply.text)
            self.reward_seconds += time.perf_counter() - start_time
        outcome = outcome_cache[key]
        if outcome.reward is not None:
            rollout.answer, rollout.reward = reply, outcome.reward
        if observation := outcome.observation:
            errors = (observation.error,) if observation.error else ()
            rollout.turns.append(Turn(USER, observation.text, errors=errors))
        return observation

    def _execute_reply(self, task: Task, reply: str) -> _Outcome:
        """Run the reply as a tool call if it is one, and otherwise as the answer."""
        judge = self._databases.get_judge(task.database)
        if self._max_turns > 1:
            tool_output = exploring.run_tool_call(reply, self._get_schema(task), judge.sandbox)
            if tool_output:
                return _Outcome(tool_output, reward=None)
        sql = extract_sql(reply, task.database.dialect)
        try:
            return _Outcome(observation=None, reward=judge.reward(sql, task.gold))
        except QueryError as error:
            return _Outcome(exploring.observe_failure(error, sql, self._get_schema(task)), reward=0.0)

    def _get_schema(self, task: Task) -> SchemaText:
        return self._databases.get_schema(task.database, task.descriptions)

    def _find_descriptions(self, record: Mapping[str, Any]) -> Descriptions | None:
        """Return the descriptions of the record's database, if the dataset has any. A new question brings its own."""
        if self._descriptions is None:
            return None
        if text := record.get("descriptions"):
            return Descriptions.from_json(text)
        return self._descriptions.get(record["database"], Descriptions())


def complete_with_tools(
    model: PreTrainedModel,
    dataset: Dataset,
    records: Sequence[Mapping[str, Any] | None],
    max_turns: int,
    settings: EvaluateSettings,
    progress: Progress,
    title: str = "generate",
    rngs: Sequence[np.random.Generator] | None = None,
) -> list[Completion]:
    """Return the final answer of a multi-turn rollout for each record. None gets an empty answer.

    The rollouts are greedy, unless `rngs` has a generator for each to sample with.
    """
    worker = RolloutWorker(dataset, max_turns, settings.max_new_tokens, settings.temperature)
    rollouts = [
        Rollout(worker.make_task(record), rngs[index] if rngs else None) if record else None
        for index, record in enumerate(records)
    ]
    with explain_out_of_memory("evaluate.batch_size"):
        worker.run(model, [rollout for rollout in rollouts if rollout], settings.batch_size, progress, title)
    return [rollout.answer if rollout else Completion("", ended=False) for rollout in rollouts]
