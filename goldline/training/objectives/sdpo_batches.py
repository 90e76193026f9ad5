"""Batches for self-distillation, which hold each trace twice: once for the teacher and once for the student.

The teacher's copy has a hint before each recovery. The student's copy has the same number of placeholder tokens there
instead, so a recovery is at the same positions in both.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from goldline.errors import InputError
from goldline.schemas.objectives import SdpoSettings
from goldline.schemas.traces import TURN_COLUMN_NAMES, ErrorRules, Turn, read_turns
from goldline.store.dataset import Dataset
from goldline.tokenizing.conversations import ConversationTokenizer
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.vocabulary import Vocabulary
from goldline.tokenizing.windows import Window, WindowedConversation, split_into_windows
from goldline.training.objectives.hints import HintGenerator, make_default_hint

EMPTY_WINDOW = Window([0], [], [])
"""A window with one token and no targets, which takes the place of a trace that has no recovery."""


def response_indices(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the positions of the ones in each row of `mask`, padded with -1, and a mask of the real positions.

    For example, `[[0, 1, 1], [1, 0, 0]]` gives `[[1, 2], [0, -1]]` and `[[True, True], [True, False]]`.
    """
    selected = torch.as_tensor(mask).bool()
    counts = selected.sum(1, keepdim=True)
    width = int(counts.max()) if len(selected) else 0
    valid = torch.arange(width, device=selected.device) < counts
    indices = torch.full_like(valid, -1, dtype=torch.int64).masked_scatter(valid, selected.nonzero()[:, 1])
    return indices, valid


class SdpoCollator:
    """Turns traces into a batch for `sdpo_loss`.

    A trace that is longer than `max_length` is cut into windows, and each window becomes a row of the batch.
    """

    def __init__(
        self,
        tokenizer: Any,
        hint_generator: HintGenerator = make_default_hint,
        *,
        max_length: int | None = None,
        placeholder: str = SdpoSettings.placeholder,
        error_pattern: str | None = None,
    ) -> None:
        """Create a collator.

        Args:
            tokenizer: A `transformers` tokenizer, or a Goldline `Dataset`. A dataset also supplies the defaults for
                `max_length` and the error patterns.
            hint_generator: A function from an error's kind and metadata to a hint, or to None to skip the recovery.
            max_length: The maximum number of tokens in a row.
            placeholder: The text whose tokens are repeated where the teacher sees the hint.
            error_pattern: A regular expression that matches the tool results that are errors.
        """
        if isinstance(tokenizer, Dataset):
            encoder = Encoder.from_stored(tokenizer.tokenizer_files(), tokenizer.manifest.tokenizer)
            trace_settings = tokenizer.settings("traces")
        else:
            encoder = Encoder(Vocabulary.from_transformers(tokenizer), tokenizer.model_max_length)
            trace_settings = {}
        self._error_rules = ErrorRules(
            error_pattern or trace_settings.get("error_pattern", ErrorRules.pattern),
            dict(trace_settings.get("error_kinds", ())),
        )
        self._conversation_tokenizer = ConversationTokenizer(encoder)
        self._generate_hint = hint_generator
        self._max_length = max_length or encoder.context
        self._placeholder_ids = encoder.ids(encoder.shield(placeholder), "\n")
        if not self._placeholder_ids:
            raise InputError(f"This tokenizer gives no tokens for the placeholder {placeholder!r}. Choose another one.")

    def __call__(self, traces: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """Collate the traces. Raises `InputError` if a recovery and its hint don't fit in `max_length` tokens."""
        windows = []
        for index, record in enumerate(traces):
            turns, tools = self.parse_trace(record)
            windowed = self.make_windows(turns, tools)
            if windowed.left_out:
                raise InputError(
                    f"Trace {index} of the batch has a recovery that, with its hint, doesn't fit in "
                    f"{self._max_length:,} tokens. Raise `max_length`, or shorten the hint."
                )
            windows += windowed.windows or [EMPTY_WINDOW]
        return self.collate(windows)

    def parse_trace(self, record: Mapping[str, Any]) -> tuple[list[Turn], list[Any]]:
        """Return a trace's turns and its tool definitions. The record may hold either as a JSON string."""
        turns = next((record[key] for key in TURN_COLUMN_NAMES if record.get(key)), None)
        if turns is None:
            raise InputError(f"A trace has no turns. Put them under one of these keys: {', '.join(TURN_COLUMN_NAMES)}.")
        tools = record.get("tools") or []
        return read_turns(_parse_if_string(turns), self._error_rules), _parse_if_string(tools)

    def make_windows(self, turns: Sequence[Turn], tools: Sequence[Any] = ()) -> WindowedConversation:
        """Tokenize a trace as the teacher sees it. The windows' targets are the recoveries that have a hint."""
        hints = {index: hint for index, turn in enumerate(turns) if (hint := self._make_hint(turn))}
        if not hints:
            return WindowedConversation()
        result = WindowedConversation()
        for sequence in self._conversation_tokenizer.encode_with_hints(turns, tools, hints):
            windowed = split_into_windows(sequence.cut_into_exchanges(), self._max_length)
            result.windows += windowed.windows
            result.has_full_history &= windowed.has_full_history
            result.left_out += [sequence.replies[index].number for index in windowed.left_out]
        return result

    def collate(self, windows: Sequence[Window]) -> dict[str, Tensor]:
        """Pad the teacher's windows into a batch, and make the student's copy by overwriting the hints."""
        lengths = np.array([len(window.ids) for window in windows])
        attention_mask = np.arange(lengths.max()) < lengths[:, None]
        teacher_ids = np.zeros(attention_mask.shape, np.int64)
        teacher_ids[attention_mask] = np.concatenate([window.ids for window in windows])
        student_ids = teacher_ids.copy()
        loss_mask = np.zeros(attention_mask.shape, bool)
        for row, window in enumerate(windows):
            for start, stop in window.hints:
                student_ids[row, start:stop] = np.resize(self._placeholder_ids, stop - start)
            for start, stop in window.targets:
                loss_mask[row, start:stop] = True
        indices, valid = response_indices(torch.from_numpy(loss_mask))
        return {
            "input_ids": torch.from_numpy(student_ids),
            "attention_mask": torch.from_numpy(attention_mask).long(),
            "ctx_teacher_input_ids": torch.from_numpy(teacher_ids),
            "ctx_teacher_attention_mask": torch.from_numpy(attention_mask).long(),
            "student_response_idx": indices,
            "teacher_response_idx": indices.clone(),
            "student_response_valid": valid,
            "teacher_response_valid": valid.clone(),
        }

    def _make_hint(self, turn: Turn) -> str:
        """Join the distinct hints for the errors that a turn recovers from. Any other turn gets an empty string."""
        if not turn.is_recovery:
            return ""
        hints = [self._generate_hint(error.kind, error.meta) for error in turn.errors]
        return "\n".join(dict.fromkeys(hint for hint in hints if hint))


def _parse_if_string(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value
