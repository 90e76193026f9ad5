"""Each recovery twice: after a hint for the teacher, and after a placeholder of as many tokens for the student."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from goldline.errors import InputError
from goldline.schemas.objectives import SdpoSettings
from goldline.schemas.traces import ASSISTANT, TURNS, ErrorRules, Turn, read_turns
from goldline.store.dataset import Dataset
from goldline.tokenizing.conversations import ConversationTokenizer
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.vocabulary import Vocabulary
from goldline.tokenizing.windows import Window, Windowed, split_into_windows
from goldline.training.objectives.hints import HintGenerator, usual_hint

NOTHING = Window([0], [], [])
"""Stands for a trace with no recovery."""


def response_indices(mask: Tensor) -> tuple[Tensor, Tensor]:
    """The places of each row's ones, padded with -1, and which of them are real."""
    ones = torch.as_tensor(mask).bool()
    counts = ones.sum(1, keepdim=True)
    valid = torch.arange(int(counts.max()) if len(ones) else 0, device=ones.device) < counts
    return torch.full_like(valid, -1, dtype=torch.int64).masked_scatter(valid, ones.nonzero()[:, 1]), valid


class SdpoCollator:
    """Turns traces into a batch for `sdpo_loss`. A trace longer than `max_length` gives a row for each window."""

    def __init__(
        self,
        tokenizer: Any,
        hint_generator: HintGenerator = usual_hint,
        *,
        max_length: int | None = None,
        placeholder: str = SdpoSettings.placeholder,
        error_pattern: str | None = None,
    ) -> None:
        """`tokenizer` is one of transformers', or a dataset, whose context and error patterns are then the defaults."""
        if isinstance(tokenizer, Dataset):
            encoder = Encoder.stored(tokenizer.tokenizer_files(), tokenizer.manifest.tokenizer)
            stored = tokenizer.settings("traces")
        else:
            encoder, stored = Encoder(Vocabulary.of_transformers(tokenizer), tokenizer.model_max_length), {}
        self._rules = ErrorRules(
            error_pattern or stored.get("error_pattern", ErrorRules.pattern), dict(stored.get("error_kinds", ()))
        )
        self._conversations, self._hint = ConversationTokenizer(encoder), hint_generator
        self._context, self._filler = max_length or encoder.context, encoder.ids(encoder.shield(placeholder), "\n")
        if not self._filler:
            raise InputError(f"The placeholder {placeholder!r} has no token in this tokenizer. Choose another.")

    def __call__(self, traces: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        windows = []
        for number, record in enumerate(traces):
            fitted = self.windows(*self.read(record))
            if fitted.left_out:
                raise InputError(
                    f"Trace {number} of the batch has a recovery that, with its hint, doesn't fit {self._context:,} "
                    "tokens. Raise `max_length`, or shorten the hint."
                )
            windows += fitted.windows or [NOTHING]
        return self.collate(windows)

    def read(self, record: Mapping[str, Any]) -> tuple[list[Turn], list[Any]]:
        """A trace's turns and tools."""
        turns, tools = next(filter(None, map(record.get, TURNS)), None), record.get("tools") or []
        if turns is None:
            raise InputError(f"A trace has no turns. Give them as one of: {', '.join(TURNS)}.")
        turns, tools = (json.loads(one) if isinstance(one, str) else one for one in (turns, tools))
        return read_turns(turns, self._rules), tools

    def windows(self, turns: Sequence[Turn], tools: Sequence[Any] = ()) -> Windowed:
        """As the teacher sees them. Their targets are the recoveries that have a hint."""
        hints = {number: text for number, turn in enumerate(turns) if (text := self._hint_for(turn))}
        if not hints:
            return Windowed()
        replies = [number for number, turn in enumerate(turns) if turn.role == ASSISTANT]
        exchanges = zip(self._conversations.encode(turns, tools, hints), replies, strict=True)
        return split_into_windows([replace(one, taught=number in hints) for one, number in exchanges], self._context)

    def collate(self, windows: Sequence[Window]) -> dict[str, Tensor]:
        lengths = np.array([len(one.ids) for one in windows])
        attention = np.arange(lengths.max()) < lengths[:, None]
        teacher, recovery = np.zeros(attention.shape, np.int64), np.zeros(attention.shape, bool)
        teacher[attention] = np.concatenate([one.ids for one in windows])
        student = teacher.copy()
        for row, one in enumerate(windows):
            for start, stop in one.hints:
                student[row, start:stop] = np.resize(self._filler, stop - start)
            for start, stop in one.targets:
                recovery[row, start:stop] = True
        places, valid = response_indices(torch.from_numpy(recovery))
        return {
            "input_ids": torch.from_numpy(student),
            "attention_mask": torch.from_numpy(attention).long(),
            "ctx_teacher_input_ids": torch.from_numpy(teacher),
            "ctx_teacher_attention_mask": torch.from_numpy(attention).long(),
            "student_response_idx": places,
            "teacher_response_idx": places.clone(),
            "student_response_valid": valid,
            "teacher_response_valid": valid.clone(),
        }

    def _hint_for(self, turn: Turn) -> str:
        hints = (self._hint(error.kind, error.meta) for error in turn.errors if turn.is_recovery)
        return "\n".join(dict.fromkeys(filter(None, hints)))
