"""Split a micro-batch into smaller ones whose losses add up to its own.

Every objective's micro-batch has one of three layouts:

- All its arrays have a row for each sequence (`pretrain`, `decide`, `sdpo`).
- It has `target_indices` into the flattened inputs. Its flat arrays then have an entry for each target (`sft`, `grpo`).
- It also has `target_replies`, which ties its sequences together in pairs (`dpo`).
"""

from collections.abc import Iterable

import numpy as np

from goldline.arrays import Indices
from goldline.training.objectives.protocol import MicroBatch


def count_tokens(micro_batch: MicroBatch) -> int:
    """Return the number of input tokens, including padding."""
    return micro_batch[_get_input_name(micro_batch)].size


def split_to_fit(micro_batches: Iterable[MicroBatch], max_tokens: int) -> list[MicroBatch]:
    """Halve each micro-batch until its parts have at most `max_tokens` tokens, or can't be divided further."""
    parts: list[MicroBatch] = []
    for micro_batch in micro_batches:
        halves = halve(micro_batch) if count_tokens(micro_batch) > max_tokens else None
        parts += split_to_fit(halves, max_tokens) if halves else [micro_batch]
    return parts


def halve(micro_batch: MicroBatch) -> list[MicroBatch] | None:
    """Return two micro-batches of about half the size, or None for one example, one pair or one shared prompt."""
    row_count = len(micro_batch[_get_input_name(micro_batch)])
    if "target_replies" in micro_batch:
        return _halve_pairs(micro_batch)
    if row_count > 1:
        return [_take_rows(micro_batch, rows) for rows in np.array_split(np.arange(row_count), 2)]
    if "positions" in micro_batch and "branches" not in micro_batch:
        return _halve_packed_row(micro_batch)
    return None


def _get_input_name(micro_batch: MicroBatch) -> str:
    return "inputs" if "inputs" in micro_batch else "input_ids"


def _take_rows(micro_batch: MicroBatch, rows: Indices) -> MicroBatch:
    """Keep the sequences in `rows`, which ascend, and their targets."""
    if "target_indices" not in micro_batch:
        return {name: array[rows] if array.ndim else array for name, array in micro_batch.items()}
    width = micro_batch["inputs"].shape[1]
    target_rows, target_columns = np.divmod(micro_batch["target_indices"], width)
    is_kept = np.isin(target_rows, rows)
    part = {
        name: array[is_kept if array.ndim == 1 else rows] if array.ndim else array
        for name, array in micro_batch.items()
    }
    return part | {"target_indices": np.searchsorted(rows, target_rows[is_kept]) * width + target_columns[is_kept]}


def _halve_pairs(micro_batch: MicroBatch) -> list[MicroBatch] | None:
    reply_lengths = micro_batch["reply_lengths"]
    pair_count = reply_lengths.shape[1]
    if pair_count == 1:
        return None
    arrays = {name: array for name, array in micro_batch.items() if name != "reply_lengths"}
    target_rows = micro_batch["target_indices"] // micro_batch["inputs"].shape[1]
    halves: list[MicroBatch] = []
    for pairs in np.array_split(np.arange(pair_count), 2):
        half = _take_rows(arrays, np.unique(target_rows[np.isin(micro_batch["target_replies"] % pair_count, pairs)]))
        is_rejected, target_pairs = np.divmod(half["target_replies"], pair_count)
        target_replies = is_rejected * len(pairs) + target_pairs - pairs[0]
        halves.append({**half, "target_replies": target_replies, "reply_lengths": reply_lengths[:, pairs]})
    return halves


def _halve_packed_row(micro_batch: MicroBatch) -> list[MicroBatch] | None:
    """Cut the only row at the start of the example that is nearest to its middle."""
    (positions,), target_indices = micro_batch["positions"], micro_batch["target_indices"]
    width = int(target_indices.max(initial=0)) + 1  # What follows the last target has no effect on the loss.
    starts = np.flatnonzero(positions[1:width] == 0) + 1
    if not len(starts):
        return None
    cut = int(starts[np.abs(starts - width / 2).argmin()])
    halves: list[MicroBatch] = []
    for start, stop in ((0, cut), (cut, width)):
        is_kept = (start <= target_indices) & (target_indices < stop)
        half = {
            name: array[is_kept] if array.ndim == 1 else array[:, start:stop] for name, array in micro_batch.items()
        }
        halves.append(half | {"target_indices": target_indices[is_kept] - start})
    return halves
