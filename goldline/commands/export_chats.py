"""Write a dataset's conversations as the messages and columns that TRL's trainers read."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from goldline.errors import InputError, format_count
from goldline.kinds.traces.records import read_traces
from goldline.schemas.manifest import SPLITS
from goldline.schemas.traces import ASSISTANT, TOOL, ErrorRules, Trace, Turn
from goldline.sources.readers.options import Warn
from goldline.store.dataset import Dataset

TrlExample: TypeAlias = dict[str, Sequence[Turn] | bool]
"""The values of one example, by TRL's names for its columns."""

_MESSAGES_TYPE = pa.list_(pa.json_())
"""A struct would give each message and each call the keys of all the others, and templates would render those."""


@dataclass(frozen=True)
class TrlFormat:
    """The dataset type that one of TRL's trainers takes."""

    list_examples: Callable[[Trace], Iterator[TrlExample]]
    columns: Sequence[str]
    needs: str
    """What a row must have to be exported. It ends a sentence."""

    def write(self, dataset: Dataset, folder: Path, warn: Warn) -> None:
        """Write a Parquet file for each split that has examples, and warn about the rows that give none."""
        if dataset.manifest.kind != "traces":
            raise InputError(
                f"{dataset.address}: this format is for chats, and not for the kind {dataset.manifest.kind}."
            )
        schema = pa.schema(
            {name: pa.bool_() if name == "label" else _MESSAGES_TYPE for name in self.columns}
            | dict.fromkeys(("tools", "source", "row_id"), pa.string())
        )
        row_count = exported_count = 0
        for split in SPLITS:
            path, count_before = folder / f"{split}.parquet", exported_count
            with pq.ParquetWriter(path, schema, compression="zstd") as writer:
                for rows_path in dataset.paths("rows", split):
                    rows = pq.ParquetFile(rows_path).read()
                    records = self._make_records(rows)
                    row_count += len(rows)
                    exported_count += len({(record["source"], record["row_id"]) for record in records})
                    if records:
                        writer.write_table(pa.Table.from_pylist(records).select(schema.names).cast(schema))
            if exported_count == count_before:
                path.unlink()
        if not exported_count:
            raise InputError(f"{dataset.address}: no row has {self.needs}. Choose another format.")
        if left_out := row_count - exported_count:
            warn(f"Left out {format_count(left_out, 'row')} of {row_count:,}, since this format needs {self.needs}.")

    def _make_records(self, rows: pa.Table) -> list[dict[str, object]]:
        records = []
        for trace, origin in zip(_read_kept_traces(rows), rows.select(["source", "row_id"]).to_pylist(), strict=True):
            tools = json.dumps(trace.tools, ensure_ascii=False)
            for example in self.list_examples(trace):
                # TRL can't tell that an example is a conversation if its prompt is empty.
                if example["prompt"]:
                    values = {name: _to_cell(value) for name, value in example.items()}
                    records.append(values | {"tools": tools} | origin)
        return records


def has_prompts(dataset: Dataset) -> bool:
    """Return whether some row of a dataset of chats is a completion, a pair or a labelled conversation."""
    files = (pq.ParquetFile(path) for split in SPLITS for path in dataset.paths("rows", split))
    columns = (file.read(["prompt_length"]).column(0) for file in files if "is_desirable" in file.schema_arrow.names)
    return any(pc.any(column.is_valid()).as_py() for column in columns)


def list_message_fields(rows: pa.Table, with_prompts: bool) -> Iterator[dict[str, object]]:
    """Yield each row's `messages` for JSON Lines, and `with_prompts`, also the other columns that TRL knows."""
    for trace in _read_kept_traces(rows):
        fields: dict[str, object] = {"messages": [to_message(turn, with_mask=True) for turn in trace.turns]}
        if with_prompts:
            start = trace.prompt_turns or max(_list_reply_indices(trace.turns))
            sides = {"prompt": trace.turns[:start], "completion": trace.turns[start:]}
            if trace.rejected:
                sides |= {"chosen": sides["completion"], "rejected": list(trace.rejected)}
            fields |= {name: [to_message(turn) for turn in turns] for name, turns in sides.items()}
            if trace.label is not None:
                fields["label"] = trace.label
        yield fields


def to_message(turn: Turn, with_mask: bool = False) -> dict[str, object]:
    """Return a turn as a message for transformers' chat templates."""
    message: dict[str, object] = {"role": turn.role, "content": turn.content}
    if turn.reasoning:
        message["reasoning_content"] = turn.reasoning
    if turn.calls:
        message["tool_calls"] = [
            {"type": "function", "function": call.as_function()} | ({"id": call.id} if call.id else {})
            for call in turn.calls
        ]
    if turn.role == TOOL:
        message |= {key: value for key, value in (("tool_call_id", turn.call_id), ("name", turn.tool_name)) if value}
    if with_mask and turn.role == ASSISTANT and not turn.is_target:
        message["weight"] = 0
    return message


def _read_kept_traces(rows: pa.Table) -> Iterator[Trace]:
    for trace, row_id in zip(read_traces(rows, ErrorRules()), rows["row_id"], strict=True):
        if trace is None:
            raise InputError(
                f"The row {row_id} is malformed by today's rules. Build the dataset again, and export that."
            )
        yield trace


def _to_cell(value: Sequence[Turn] | bool) -> list[str] | bool:
    return value if isinstance(value, bool) else [json.dumps(to_message(turn), ensure_ascii=False) for turn in value]


def _list_reply_indices(turns: Sequence[Turn]) -> list[int]:
    return [index for index, turn in enumerate(turns) if turn.role == ASSISTANT]


def _up_to_last_reply(turns: Sequence[Turn]) -> Sequence[Turn]:
    return turns[: max(_list_reply_indices(turns), default=-1) + 1]


def _list_replies(trace: Trace) -> Iterator[TrlExample]:
    """Yield an example for each reply that is trained on, since TRL has no mask for single turns of a conversation."""
    for index in _list_reply_indices(trace.turns):
        if trace.turns[index].is_target:
            yield {"prompt": trace.turns[:index], "completion": [trace.turns[index]]}


def _list_pairs(trace: Trace) -> Iterator[TrlExample]:
    if trace.rejected:
        prompt, chosen = trace.turns[: trace.prompt_turns], trace.turns[trace.prompt_turns :]
        yield {"prompt": prompt, "chosen": _up_to_last_reply(chosen), "rejected": _up_to_last_reply(trace.rejected)}


def _list_labelled(trace: Trace) -> Iterator[TrlExample]:
    """Yield a labelled row's example, or a true and a false one for a pair."""
    prompt, completion = trace.turns[: trace.prompt_turns], trace.turns[trace.prompt_turns :]
    if trace.rejected or trace.label is not None:
        yield {"prompt": prompt, "completion": _up_to_last_reply(completion), "label": trace.label is not False}
    if trace.rejected:
        yield {"prompt": prompt, "completion": _up_to_last_reply(trace.rejected), "label": False}


TRL_FORMATS = {
    "trl-sft": TrlFormat(_list_replies, ("prompt", "completion"), "a prompt and a reply to learn"),
    "trl-dpo": TrlFormat(_list_pairs, ("prompt", "chosen", "rejected"), "a chosen and a rejected answer"),
    "trl-kto": TrlFormat(_list_labelled, ("prompt", "completion", "label"), "a label or a rejected answer"),
}
