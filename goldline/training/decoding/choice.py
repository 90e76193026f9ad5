"""Find the fastest decoder that gives a model's own logits, by trying each on a small batch."""

import weakref
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from goldline.progress import Progress
from goldline.training import devices
from goldline.training.decoding.decoders import Decoder, DynamicDecoder, UncachedDecoder
from goldline.training.decoding.static import GraphDecoder, StaticDecoder
from goldline.training.fast_paths import checking
from goldline.training.models.attention import has_full_attention, uses_sdpa

# The trial has padding, a shared prompt, a step in which a row has finished, and one after which rows are dropped.
_TRIAL_PROMPTS = [[1, 2, 3, 4], [5, 6], [1, 2, 3, 4], [7, 8, 9]]
_TRIAL_STEPS = [([0, 1, 2, 3], [10, 11, 12, 13]), ([1, 2, 3], [14, 15, 16]), ([0, 1], [17, 18])]


@dataclass
class _TrialResults:
    """Which decoders have passed or failed their trial, for one model on one device."""

    passed: dict[type[Decoder], bool]
    mentioned_window: bool = False


_trial_results: dict[tuple[int, torch.device, torch.dtype, bool], _TrialResults] = {}
"""The key starts with the id of the model's configuration, which the gathered copies of a sharded model share."""


def choose_decoder(model: PreTrainedModel, max_length: int, progress: Progress) -> type[Decoder]:
    """Return the fastest decoder that is right for sequences of up to `max_length` tokens.

    The model must be in evaluation mode. Each decoder is tried only once for a model, and a failure is a warning.
    """
    uses_bfloat16 = devices.supports_bfloat16(model.device)
    key = (id(model.config), model.device, model.dtype, uses_bfloat16)
    if key not in _trial_results:
        _trial_results[key] = _TrialResults({})
        weakref.finalize(model.config, _trial_results.pop, key)
    results, trial = _trial_results[key], _Trial(model)

    def passes(decoder_class: type[Decoder], name: str, consequence: str) -> bool:
        if decoder_class not in results.passed:
            check = partial(trial.check, decoder_class)
            results.passed[decoder_class] = checking.passes_check(check, name, consequence, progress)
        return results.passed[decoder_class]

    if uses_bfloat16 and not has_full_attention(model, max_length):
        if not results.mentioned_window:
            progress.log("The static KV cache isn't used for sequences that may outgrow this model's sliding window.")
        results.mentioned_window = True
    elif uses_bfloat16 and passes(StaticDecoder, "The static KV cache", "Generation is slower without it."):
        has_graphs = passes(GraphDecoder, "CUDA graphs", "Generation is slower without them.")
        return GraphDecoder if has_graphs else StaticDecoder
    if passes(DynamicDecoder, "The model's cache", "Each new token rereads its whole sequence, which is slow."):
        return DynamicDecoder
    return UncachedDecoder


class _Trial:
    """Compares decoders with the one that has no cache."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model

    def check(self, decoder_class: type[Decoder]) -> None:
        if issubclass(decoder_class, StaticDecoder) and not uses_sdpa(self._model):
            raise checking.UnusableError("this model has no attention, or an attention function of its own")
        tolerance = checking.get_logits_tolerance(self._model)
        for actual, expected in zip(self._decode(decoder_class), self._expected_logits, strict=True):
            checking.require_close(actual, expected, tolerance, "the logits")

    @cached_property
    def _expected_logits(self) -> list[Tensor]:
        return self._decode(UncachedDecoder)

    @torch.no_grad()
    def _decode(self, decoder_class: type[Decoder]) -> list[Tensor]:
        with devices.mixed_precision(self._model.device):
            decoder = decoder_class(self._model, _TRIAL_PROMPTS, len(_TRIAL_STEPS) + 1)
            if isinstance(decoder, StaticDecoder):
                decoder.min_rows = 1
            return [decoder.prefill(), *(decoder.step(kept, tokens) for kept, tokens in _TRIAL_STEPS)]
