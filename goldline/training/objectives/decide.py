"""Typed decisions: cross-entropy against the gold distribution, within each question."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from goldline.loaders.decisions import DecisionCollator, DecisionLoader
from goldline.progress import SILENT, Progress
from goldline.schemas.decisions import SCORE, DecisionSequence, Question
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.training.devices import micro_batch_token_limit, mixed_precision
from goldline.training.distributed import Distributed
from goldline.training.objectives.protocol import Batch, MicroBatch, like_lengths, share_of

VALIDATION_SEQUENCES = 256


def label_logits(model: PreTrainedModel, batch: dict[str, Tensor]) -> Tensor:
    """The head's at each marker, plus the label's similarity to the state.

    A new marker knows nothing of the label after it, so with the head alone a model stays at chance for long.
    """
    result = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"], output_hidden_states=True)
    logits: Tensor = result.logits[..., 0].float().gather(1, batch["label_pos"])
    hidden, places = result.hidden_states[-1].float(), torch.arange(result.logits.shape[1], device=logits.device)

    def means(taken: Tensor, vectors: Tensor) -> Tensor:
        return taken / taken.sum(2, keepdim=True).clamp(min=1) @ vectors

    with torch.autocast(logits.device.type, enabled=False):
        labels = means((batch["label_pos"][..., None] < places) & (places < batch["label_end"][..., None]), hidden)
        state = means((places > 0) & (places < batch["state_end"][:, None, None]), hidden)
        # What all of a question's labels have in common says nothing about which one fits.
        common = means(batch["group"][:, None] == batch["group"][..., None], labels)
        similarity = torch.cosine_similarity(labels - common, state - common, dim=2)
    return logits + float(model.config.label_similarity) * similarity


class _Scorer(torch.nn.Module):
    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, **batch: Tensor) -> dict[str, Tensor]:
        with mixed_precision(self.model.device):
            logits = label_logits(self.model, batch)
        own = batch["group"][:, None] == torch.arange(batch["qtype"].shape[1], device=logits.device)[:, None]
        logs = logits[:, None].masked_fill(~own, torch.finfo(logits.dtype).min).log_softmax(2).masked_fill(~own, 0)
        return {"loss": -(logs * batch["target"][:, None]).sum()}


class Decide:
    on_policy = False

    def __init__(
        self,
        model: PreTrainedModel,
        dataset: Dataset,
        settings: TrainSettings,
        distributed: Distributed,
        progress: Progress = SILENT,
    ) -> None:
        self.scorer: torch.nn.Module = _Scorer(model)
        self._dataset, self._settings, self._team = dataset, settings, distributed
        self._most_tokens = micro_batch_token_limit(settings, distributed.device)

    def batches(self, done: int) -> Iterator[Batch]:
        sequences, settings, steps = self._dataset.decisions("train"), self._settings, range(done, self._settings.steps)
        collator = DecisionCollator(self._dataset.manifest.tokenizer.pad_id, True, settings.seed)
        for drawn, epoch in DecisionLoader(sequences, collator, settings.batch_size, steps).drawn():
            yield self._batch(drawn, collator, epoch)

    def validation(self) -> Batch | None:
        sequences = self._dataset.decisions("validation")
        sample = [sequences[n] for n in np.random.default_rng(0).permutation(len(sequences))[:VALIDATION_SEQUENCES]]
        return self._batch(sample, DecisionCollator(self._dataset.manifest.tokenizer.pad_id), 0) if sample else None

    def _batch(self, sequences: Sequence[DecisionSequence], collator: DecisionCollator, epoch: int) -> Batch:
        lengths = np.array([len(one.ids) for one in sequences])
        mine, idle = share_of(np.arange(len(sequences)), self._team)
        groups = like_lengths(lengths[mine], self._most_tokens, self._team.device)
        passes: list[MicroBatch] = [collator([sequences[n] for n in mine[group]], epoch) for group in groups]
        answered = sum(bool(question.target) for one in sequences for question in one.questions)
        return Batch(passes, max(answered, 1), int(lengths.sum()), idle)


@torch.no_grad()
def logits_of(
    model: PreTrainedModel,
    sequences: Sequence[DecisionSequence],
    pad_id: int,
    batch_size: int,
    progress: Progress = SILENT,
    title: str = "decide",
    backwards: bool = False,
) -> list[list[NDArray[np.float64]]]:
    """For each sequence's each question, in the order of its labels. `backwards` shows the model the reverse order.

    All is in float32, since in bfloat16 a row's probabilities would depend on its batch.
    """
    collator, found = DecisionCollator(pad_id), [list[NDArray[np.float64]]() for _ in sequences]
    order = sorted(range(len(sequences)), key=lambda number: -len(sequences[number].ids))
    model.eval()
    with progress.bar(title, len(order)) as advance:
        for numbers in (order[start : start + batch_size] for start in range(0, len(order), batch_size)):
            some = [sequences[number] for number in numbers]
            batch = collator.arranged(some, [[_order(one, backwards) for one in own.questions] for own in some])
            logits = label_logits(model, {name: torch.from_numpy(one).to(model.device) for name, one in batch.items()})
            for number, own, groups, places in zip(
                numbers, logits.cpu().double().numpy(), batch["group"], batch["label_index"], strict=True
            ):
                found[number] = [own[groups == n][np.argsort(places[groups == n])] for n in range(groups.max() + 1)]
            advance(len(numbers))
    return found


def _order(question: Question, backwards: bool) -> list[int]:
    return list(range(len(question.labels)))[:: -1 if backwards and question.type != SCORE else 1]
