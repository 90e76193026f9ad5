"""The `Kind` class for chats and agent traces."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import contiguous, strings
from goldline.engine import marks
from goldline.errors import InputError
from goldline.gold.engines.database import Place
from goldline.kinds.fields import normalize_name
from goldline.kinds.guessing import Guess, Sample
from goldline.kinds.protocol import AttachedFiles, Checked, Encoded, Keys, Kind
from goldline.kinds.traces import preferences
from goldline.kinds.traces.encoding import encode_prompt, encode_traces
from goldline.kinds.traces.forms import ANSWER_FIELDS, FORM_FIELDS
from goldline.kinds.traces.guess import guess_chats
from goldline.kinds.traces.records import (
    FIELDS,
    PREDICTION_FIELDS,
    ParsedTrace,
    parse_records,
    read_traces,
    tabulate_facts,
    tabulate_traces,
)
from goldline.kinds.traces.settings import TraceSettings
from goldline.kinds.traces.unused import mark_unused
from goldline.kinds.validation import drop_failures, find_failures, read_and_validate
from goldline.matching.exact import digests
from goldline.schemas.folding import fold
from goldline.schemas.leaks import LeakKey, fold_turns, list_conversation_keys
from goldline.schemas.manifest import Json
from goldline.schemas.recipe_locations import RecipeLocations
from goldline.schemas.tables import REJECTED, SEQUENCES
from goldline.schemas.traces import ASSISTANT, SYSTEM, USER, ErrorRules, Trace, count_trailing_errors
from goldline.store.dataset import Dataset
from goldline.tokenizing.conversations import ConversationTokenizer
from goldline.tokenizing.encoder import Encoder

if TYPE_CHECKING:
    from pandera.pyarrow import DataFrameSchema


class Traces(Kind):
    """Conversations between a user, an assistant and its tools."""

    Settings = TraceSettings
    settings: TraceSettings
    fields = FIELDS
    derived_columns = (
        "prompt_length",
        "rejected_turns",
        "is_desirable",
        "tool_errors",
        "recoveries",
        SEQUENCES,
        REJECTED,
    )
    prose_fields = ("turns", *(name for name in FORM_FIELDS if name != "label"))
    judge_columns = preferences.CLAIM_COLUMNS
    shard_rows = 2000
    has_leak_keys = True
    large_group_advice = "give each trace a `task_id`, or name another column as `split.group`"

    def __init__(self, settings: TraceSettings, locations: RecipeLocations) -> None:
        super().__init__(settings, locations)
        self._error_rules = ErrorRules(settings.error_pattern, settings.error_kinds)
        self._ignored = set(map(normalize_name, settings.ignore))

    def cache_settings(self) -> dict[str, Json]:
        # The error kinds are stored as pairs, because their order matters and a manifest sorts the keys of an object.
        error_kinds = [[kind, pattern] for kind, pattern in self.settings.error_kinds.items()]
        settings = super().cache_settings() | {"error_kinds": error_kinds}
        return {name: value for name, value in settings.items() if name != "ignore" or value}

    def schema(self) -> DataFrameSchema:
        from goldline.schemas.rows.traces import RECORD

        return RECORD

    def inspect(self, rows: pa.Table, attached: AttachedFiles, cache: Path, encoder: Encoder | None) -> Checked:
        """Assemble and validate each trace, count its tool errors, and drop it if it has a low reward or is a tie."""
        from goldline.schemas.rows.traces import TRACE

        ignored_fields = self._ignored.intersection(FORM_FIELDS)
        rows = marks.with_columns(rows, **dict.fromkeys(ignored_fields, pa.nulls(len(rows), pa.string())))
        parsed = parse_records(rows, self._error_rules)
        facts = tabulate_facts(rows, parsed)
        rows = drop_failures(rows, facts, TRACE)

        # A record whose reward is not a number is invalid as a whole, so it gets no counts either.
        rewards = facts["reward:number"]
        has_valid_reward = pc.fill_null(pc.is_finite(rewards), True)
        traces = [row.trace if valid else None for row, valid in zip(parsed, has_valid_reward.to_pylist(), strict=True)]
        rows = marks.with_columns(
            rows,
            reward=pc.if_else(has_valid_reward, rewards, None),
            tool_errors=pa.array([trace.count_tool_errors() if trace else None for trace in traces], pa.int32()),
            recoveries=pa.array([trace.count_recoveries() if trace else None for trace in traces], pa.int32()),
        )
        low_rewards = strings([self._explain_low_reward(reward) for reward in rows["reward"].to_pylist()])
        rows = marks.drop(rows, "filter", "reward", low_rewards)
        rows = preferences.add_claims(preferences.drop_equal_answers(rows, traces), traces)
        checked = mark_unused(rows, parsed, self._ignored)
        rows = marks.with_columns(checked.rows, **tabulate_traces(parsed))

        details = pc.if_else(self.needs_targets(rows), None, "its label is false, so none of it is learnt.")
        rows = marks.note(rows, "filter", "undesirable", details)
        rows = marks.note(rows, "filter", "broken-call", strings([_explain_broken_calls(row) for row in parsed]))
        rows = marks.note(rows, "filter", "empty-request", strings([_explain_empty_request(trace) for trace in traces]))
        ends_on_error = pa.array([bool(trace and count_trailing_errors(trace.turns)) for trace in traces], pa.bool_())
        details = pc.if_else(ends_on_error, "it ends on a tool error, with no reply to learn from.", None)
        rows = marks.note(rows, "filter", "unanswered-error", details)
        return _note_guessed_prompts(Checked(rows, warnings=checked.warnings), parsed)

    def judge(self, checked: Checked, attached: AttachedFiles) -> Checked:
        return Checked(preferences.drop_contradictions(checked.rows), checked.findings)

    def keys(self, rows: pa.Table, attached: AttachedFiles) -> Keys:
        """Group traces by task, or else by their turns before the first reply. System turns are never compared."""
        openings: list[str | None] = []
        conversations: list[str | None] = []
        variants: list[str | None] = []
        for trace in self._read_traces(rows):
            if trace is None:
                openings.append(None)
                conversations.append(None)
                variants.append(None)
                continue
            turns = [turn for turn in trace.turns if turn.role != SYSTEM]
            # An assistant turn at the very start is a greeting, not a reply.
            first_reply = next((index for index in range(1, len(turns)) if turns[index].role == ASSISTANT), None)
            openings.append(fold_turns(turns[:first_reply], fold))
            conversations.append(fold_turns(turns))
            variants.append(_digest_variant(trace))
        conversation_texts = strings(conversations)
        task_ids = rows["task_id"].combine_chunks()
        duplicate_keys = digests(pc.binary_join_element_wise(conversation_texts, strings(variants), ""))
        # Each attempt at a task is a version of it, which keeps a held-out task's other attempts out of train.
        is_version = task_ids.is_valid()
        if self.similarity:  # Judgements of different answers to one prompt are not near duplicates either.
            is_version = pc.or_(is_version, pc.or_(rows["rejected_turns"].is_valid(), rows["is_desirable"].is_valid()))
        versions = pc.binary_join_element_wise(rows["content"], strings(variants), "", null_handling="replace")
        return Keys(
            group=pc.coalesce(task_ids, strings(openings)),
            leak=digests(conversation_texts),
            duplicate=duplicate_keys,
            version=contiguous(pc.if_else(is_version, versions, None)),
        )

    def list_leak_keys(self, rows: pa.Table) -> list[list[LeakKey]]:
        return [list_conversation_keys(turns) for turns in rows["turns"].to_pylist()]

    def match_texts(self, rows: pa.Table) -> pa.Array:
        """Return each conversation with its tool calls, and without the system turns that many of them share."""
        return strings([trace.as_text() if trace else None for trace in self._read_traces(rows)])

    def texts(self, rows: pa.Table, attached: AttachedFiles) -> Iterator[str]:
        for trace in filter(None, self._read_traces(rows)):
            for turn in (*trace.turns, *trace.rejected):
                yield turn.content
                if turn.reasoning:
                    yield turn.reasoning
                for call in turn.calls:
                    yield json.dumps(call.as_function(), ensure_ascii=False)

    def encode(self, rows: pa.Table, attached: AttachedFiles, encoder: Encoder) -> Encoded:
        pairs = zip(self._read_traces(rows), marks.is_kept(rows).to_pylist(), strict=True)
        return encode_traces(rows, [trace if is_kept else None for trace, is_kept in pairs], encoder)

    def needs_targets(self, rows: pa.Table) -> pa.Array:
        """Keep the rows that are labelled false, which have nothing to learn but can be exported for KTO."""
        return contiguous(rows["is_desirable"].fill_null(True))

    def target_texts(self, rows: pa.Table) -> pa.Array:
        """Return the assistant's turns that are trained on, with their tool calls."""
        texts = []
        for trace in self._read_traces(rows):
            replies = [turn for turn in trace.turns if turn.role == ASSISTANT and turn.is_target] if trace else []
            calls = [json.dumps(call.as_function(), ensure_ascii=False) for turn in replies for call in turn.calls]
            texts.append(" ".join([*(turn.reasoning + turn.content for turn in replies), *calls]))
        return strings(texts)

    @classmethod
    def guess(cls, sample: Sample) -> Guess | None:
        return guess_chats(sample)

    @classmethod
    def prepare_prediction(cls, dataset: Dataset, path: Path, attachments: Sequence[Place]) -> pa.Table:
        """Return the `prompt_ids` for the next assistant turn of each conversation."""
        from goldline.schemas.rows.traces import PROMPT, RECORD

        tokenizer = ConversationTokenizer(Encoder.from_stored(dataset.tokenizer_files(), dataset.manifest.tokenizer))
        records = read_and_validate(path, str(path), PREDICTION_FIELDS, RECORD)
        # A record's own answer is left out, so that a file of test cases can be given as it is.
        unread = {
            *ANSWER_FIELDS,
            "rejected",
            "label",
            *map(normalize_name, dataset.settings("traces").get("ignore", ())),
        }
        blanks = dict.fromkeys(unread.intersection(FORM_FIELDS), pa.nulls(len(records), pa.string()))
        parsed = parse_records(marks.with_columns(records, **blanks), ErrorRules(), needs_answer=False)
        failures = find_failures(tabulate_facts(records, parsed), PROMPT)
        problems = pc.coalesce(records["problem"], failures.details).to_pylist()
        prompts: list[list[int]] = [[] for _ in parsed]
        for index, row in enumerate(parsed):
            if problems[index] or row.trace is None:
                continue
            try:
                prompts[index] = encode_prompt(row.trace, tokenizer, dataset.manifest.tokenizer.context)
                if not prompts[index]:
                    problems[index] = "the conversation doesn't fit the context"
            except InputError as error:
                problems[index] = str(error).rstrip(".")
        return marks.with_columns(
            records.select(["position", "id"]),
            prompt_ids=pa.array(prompts, pa.list_(pa.int64())),
            problem=strings(problems),
        )

    def _explain_low_reward(self, reward: float | None) -> str | None:
        """Return the ledger detail for a reward that is missing or below `min_reward`, or None if it is acceptable."""
        min_reward = self.settings.min_reward
        if min_reward is None or (reward is not None and reward >= min_reward):
            return None
        description = "no reward" if reward is None else f"a reward of {reward:g}"
        return f"It has {description}; the minimum is {min_reward:g}."

    def _read_traces(self, rows: pa.Table) -> list[Trace | None]:
        """Return each row's trace, or None for one that can't be parsed, which `inspect` has already dropped."""
        return read_traces(rows, self._error_rules)


def _explain_broken_calls(parsed: ParsedTrace) -> str | None:
    names = ", ".join(f'"{name}"' for name in dict.fromkeys(parsed.broken_calls))
    return f"a reply is not learnt, because its arguments for {names} are not valid JSON." if names else None


def _note_guessed_prompts(checked: Checked, parsed: Sequence[ParsedTrace]) -> Checked:
    """Note each kept pair whose prompt was taken from its two answers, and count them for a warning."""
    is_kept = marks.is_kept(checked.rows).to_pylist()
    is_guessed = [kept and row.assembled.has_guessed_prompt for row, kept in zip(parsed, is_kept, strict=True)]
    if not any(is_guessed):
        return checked
    detail = "a pair has no prompt, so the words with which both answers begin are taken as its prompt."
    details = strings([detail if guessed else None for guessed in is_guessed])
    warning = f"{detail} If the prompt is missing by mistake, fill it in."
    rows = marks.note(checked.rows, "filter", "guessed-prompt", details)
    return Checked(rows, warnings={**checked.warnings, warning: sum(is_guessed)})


def _explain_empty_request(trace: Trace | None) -> str | None:
    turns = enumerate(trace.turns if trace else ())
    number = next((number for number, turn in turns if turn.role == USER and not turn.content.strip()), None)
    return None if number is None else f"turn {number} is a user's turn with no text."


def _digest_variant(trace: Trace) -> str:
    """Return a digest of what keeps two rows with one conversation from being duplicates, or "" for a plain chat."""
    replies = [turn for turn in (*trace.turns, *trace.rejected) if turn.role == ASSISTANT]
    if not trace.rejected and trace.label is None and all(turn.is_target and not turn.reasoning for turn in replies):
        return ""
    targets = [(turn.is_target, fold(turn.reasoning)) for turn in replies]
    return hashlib.sha256(json.dumps([trace.label, fold_turns(trace.rejected), targets]).encode()).hexdigest()[:32]
