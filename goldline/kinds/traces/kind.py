"""The `traces` kind, as the stages see it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.errors import InputError
from goldline.kinds.fields import read_fields
from goldline.kinds.guessing import Fit, Guess, Sample
from goldline.kinds.protocol import AttachedFiles, Checked, Encoded, Keys, Kind
from goldline.kinds.traces.encoding import encode_traces, prompt_after
from goldline.kinds.traces.records import FIELDS, Trace, reward_of, trace_of
from goldline.kinds.traces.settings import TraceSettings
from goldline.matching.exact import digests
from goldline.schemas.folding import fold
from goldline.schemas.manifest import Json
from goldline.schemas.recipe import RecipeLocations
from goldline.schemas.tables import SEQUENCES
from goldline.schemas.traces import ASSISTANT, SYSTEM, ErrorRules, MalformedTraceError, Turn, last_errors
from goldline.store.dataset import Dataset
from goldline.tokenizing.conversations import ConversationTokenizer
from goldline.tokenizing.encoder import Encoder

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class _Seen:
    reward: float | None = None
    tool_errors: int | None = None
    recoveries: int | None = None
    unanswered: str | None = None
    reason: str | None = None
    detail: str | None = None


class Traces(Kind):
    Settings = TraceSettings
    settings: TraceSettings
    fields = FIELDS
    derived_columns = ("tool_errors", "recoveries", SEQUENCES)
    shard_rows = 2000
    large_group_advice = "give each trace a `task_id`, or name another column as `split.group`"

    def __init__(self, settings: TraceSettings, locations: RecipeLocations) -> None:
        super().__init__(settings, locations)
        self._rules = ErrorRules(settings.error_pattern, settings.error_kinds)

    def cache_settings(self) -> dict[str, Json]:
        # As pairs, since their order counts and a manifest sorts keys.
        return self.settings.model_dump() | {"error_kinds": list(map(list, self.settings.error_kinds.items()))}

    def inspect(self, rows: pa.Table, attached: AttachedFiles, cache: Path, encoder: Encoder | None) -> Checked:
        seen = list(map(self._inspect, rows.select(["reward", "turns", "tools"]).to_pylist()))

        def column(name: str, kind: pa.DataType) -> pa.Array:
            return pa.array([getattr(one, name) for one in seen], kind)

        counts = {name: column(name, pa.int32()) for name in ("tool_errors", "recoveries")}
        rows = marks.with_columns(rows, reward=column("reward", pa.float64()), **counts)
        rows = marks.drop(rows, "filter", column("reason", pa.string()), column("detail", pa.string()))
        rows = marks.note(rows, "filter", "unanswered-error", column("unanswered", pa.string()))
        return Checked(rows)

    def keys(self, rows: pa.Table, attached: AttachedFiles) -> Keys:
        openings, wholes = list[str | None](), list[str | None]()
        for trace in self._traces(rows):
            turns = [turn for turn in trace.turns if turn.role != SYSTEM] if trace else []
            reply = next((number for number, turn in enumerate(turns) if number and turn.role == ASSISTANT), None)
            openings.append(_folded(turns[:reply]) if trace else None)
            wholes.append(_folded(turns) if trace else None)
        same, tasks = digests(strings(wholes)), rows["task_id"].combine_chunks()
        trials = pc.if_else(tasks.is_valid(), rows["content"].combine_chunks(), None)
        return Keys(pc.coalesce(tasks, strings(openings)), same, same, version=trials)

    def texts(self, rows: pa.Table, attached: AttachedFiles) -> Iterator[str]:
        for turn in (turn for trace in self._traces(rows) if trace for turn in trace.turns):
            yield from (turn.content, *(json.dumps(vars(call), ensure_ascii=False) for call in turn.calls))

    def encode(self, rows: pa.Table, attached: AttachedFiles, encoder: Encoder) -> Encoded:
        pairs = zip(self._traces(rows), marks.is_kept(rows).to_pylist(), strict=True)
        return encode_traces(rows, [trace if kept else None for trace, kept in pairs], encoder)

    @classmethod
    def guess(cls, sample: Sample) -> Guess | None:
        task, chats = sample.named("task_id") or "", sample.matching(r'\[\s*\{.*"role"\s*:')
        if not (turns := sample.holding(FIELDS[3])) and not chats:
            return None
        columns = {} if turns and (turns in chats or not chats) else {"turns": chats[0]}
        return Guess(Fit.TELLING if chats else Fit.BY_CONTENT, columns, group=lambda record: record.get(task))

    @classmethod
    def prepare_prediction(cls, dataset: Dataset, path: Path, attachments: Path | None) -> pa.Table:
        conversations = ConversationTokenizer(Encoder.stored(dataset.tokenizer_files(), dataset.manifest.tokenizer))
        records = pa.concat_tables(picked.table for picked in read_fields(path, str(path), FIELDS, {}))
        prompts, problems = [], []
        for record in records.to_pylist():
            ids, problem = [], record["problem"]
            try:
                ids = prompt_after(trace_of(record, ErrorRules()), conversations, dataset.manifest.tokenizer.context)
            except InputError as error:
                problem = problem or str(error).rstrip(".")
            prompts.append(ids)
            problems.append(problem or (None if ids else "the context has no room for it"))
        asked = records.select(["position", "id"])
        return marks.with_columns(asked, prompt_ids=pa.array(prompts, pa.list_(pa.int64())), problem=strings(problems))

    def _inspect(self, record: Mapping[str, Any]) -> _Seen:
        reward, least = None, self.settings.min_reward
        try:
            reward = reward_of(record["reward"])
            turns = trace_of(record, self._rules).turns
        except InputError as error:
            return _Seen(
                reward, reason="malformed" if isinstance(error, MalformedTraceError) else "invalid", detail=str(error)
            )
        replies, last = [turn for turn in turns if turn.role == ASSISTANT], last_errors(turns)
        counts = sum(len(turn.errors) for turn in replies) + last, sum(turn.is_recovery for turn in replies)
        if not replies:
            return _Seen(reward, *counts, reason="malformed", detail="It has no assistant turn.")
        if least is not None and (reward is None or reward < least):
            has = "no reward" if reward is None else f"a reward of {reward:g}"
            return _Seen(reward, *counts, reason="reward", detail=f"It has {has}; the least is {least:g}.")
        return _Seen(reward, *counts, "it ends on a tool error, with no reply to learn from." if last else None)

    def _traces(self, rows: pa.Table) -> Iterator[Trace | None]:
        for record in rows.select(["turns", "tools"]).to_pylist():
            trace = None
            with suppress(InputError):  # `inspect` has marked the row.
                trace = trace_of(record, self._rules)
            yield trace


def _folded(turns: Sequence[Turn]) -> str:
    said = [[turn.role, fold(turn.content), *map(vars, turn.calls)] for turn in turns]
    return json.dumps(said, sort_keys=True, ensure_ascii=False)
