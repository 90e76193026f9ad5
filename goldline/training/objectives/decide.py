"""The objective for typed decisions: cross-entropy between each question's label logits and its gold distribution.

An encoder reads one sequence that holds a state, some questions about it, and each question's labels. A marker token
comes before each label. `DecisionCollator` makes the batches, and these of its arrays are used here:

- `label_pos` and `label_end`: the position of each label's marker, and the end of the label's text.
- `state_end`: the end of the state, which starts at position 1.
- `group`: the number of the question that each label belongs to, or -1 for padding.
- `label_index`: each label's index in its question, since labels may be shown in another order.
- `target`: the gold probability of each label.
- `qtype`: the type of each question.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from goldline.arrays import Indices
from goldline.loaders.decisions import DecisionCollator, DecisionLoader
from goldline.progress import SILENT, Progress
from goldline.schemas.decisions import SCORE, DecisionSequence, Question
from goldline.training.devices import mixed_precision
from goldline.training.objectives.base import BaseObjective
from goldline.training.objectives.batching import group_by_length, sample_validation_rows, select_rank_rows, to_device
from goldline.training.objectives.protocol import Batch, MicroBatch

MAX_VALIDATION_SEQUENCES = 256


class Decide(BaseObjective):
    """The `decide` objective."""

    def _setup(self, model: PreTrainedModel) -> None:
        self.loss_module = DecisionLoss(model)
        self._pad_id = self._dataset.manifest.tokenizer.pad_id

    def batches(self, steps_done: int) -> Iterator[Batch]:
        settings = self._settings
        collator = DecisionCollator(self._pad_id, shuffle=True, seed=settings.seed)
        steps = range(steps_done, settings.steps)
        train_sequences = self._dataset.decisions("train")
        mix = self._dataset.mix("train", train_sequences.examples.rows)
        loader = DecisionLoader(train_sequences, collator, settings.batch_size, steps, mix)
        for sequences, epoch in loader.uncollated_batches():
            yield self._make_batch(sequences, collator, epoch)

    def validation(self) -> Batch | None:
        sequences = self._dataset.decisions("validation")
        sample = [sequences[index] for index in sample_validation_rows(len(sequences), MAX_VALIDATION_SEQUENCES)]
        return self._make_batch(sample, DecisionCollator(self._pad_id), epoch=0) if sample else None

    def _make_batch(self, sequences: Sequence[DecisionSequence], collator: DecisionCollator, epoch: int) -> Batch:
        """Collate this rank's share of the sequences. The loss is a mean over the questions that have gold."""
        lengths = np.array([len(sequence.ids) for sequence in sequences])
        rank_rows, idle = select_rank_rows(np.arange(len(sequences)), self._distributed)
        micro_batches: list[MicroBatch] = [
            collator([sequences[row] for row in rank_rows[group]], epoch)
            for group in group_by_length(lengths[rank_rows], self._max_tokens, self._distributed.device)
        ]
        questions_with_gold = sum(bool(question.target) for sequence in sequences for question in sequence.questions)
        return Batch(micro_batches, max(questions_with_gold, 1), int(lengths.sum()), idle=idle)


class DecisionLoss(torch.nn.Module):
    """The loss module for `decide`: a softmax over each question's own labels, with cross-entropy summed."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, **batch: Tensor) -> dict[str, Tensor]:
        with mixed_precision(self.model.device):
            logits = compute_label_logits(self.model, batch)
        question_numbers = torch.arange(batch["qtype"].shape[1], device=logits.device)
        # The next three tensors have the shape (sequence, question, label).
        outside_question = batch["group"][:, None] != question_numbers[:, None]
        masked_logits = logits[:, None].masked_fill(outside_question, torch.finfo(logits.dtype).min)
        log_probs = masked_logits.log_softmax(2).masked_fill(outside_question, 0)
        return {"loss": -(log_probs * batch["target"][:, None]).sum()}


def compute_label_logits(model: PreTrainedModel, batch: dict[str, Tensor]) -> Tensor:
    """Return each label's logit: the head's output at its marker, plus the label's similarity to the state.

    A newly added marker token carries no information about the label after it. With the head alone, a model therefore
    stays at chance for many steps.
    """
    output = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"], output_hidden_states=True)
    head_logits: Tensor = output.logits[..., 0].float().gather(1, batch["label_pos"])
    hidden = output.hidden_states[-1].float()
    positions = torch.arange(output.logits.shape[1], device=head_logits.device)
    in_label = (batch["label_pos"][..., None] < positions) & (positions < batch["label_end"][..., None])
    in_state = (positions > 0) & (positions < batch["state_end"][:, None, None])
    same_question = batch["group"][:, None] == batch["group"][..., None]
    with torch.autocast(head_logits.device.type, enabled=False):
        label_vectors = _mean_pool(in_label, hidden)
        state_vector = _mean_pool(in_state, hidden)
        # What all of a question's labels have in common says nothing about which one fits, so it is subtracted.
        centroids = _mean_pool(same_question, label_vectors)
        similarity = torch.cosine_similarity(label_vectors - centroids, state_vector - centroids, dim=2)
    return head_logits + float(model.config.label_similarity) * similarity


def _mean_pool(mask: Tensor, vectors: Tensor) -> Tensor:
    """Average the vectors that each row of `mask` selects. A row that selects none gives zeros."""
    return (mask / mask.sum(2, keepdim=True).clamp(min=1)) @ vectors


@torch.no_grad()
def predict_logits(
    model: PreTrainedModel,
    sequences: Sequence[DecisionSequence],
    pad_id: int,
    batch_size: int,
    progress: Progress = SILENT,
    title: str = "decide",
    reverse_labels: bool = False,
) -> list[list[NDArray[np.float64]]]:
    """Return `logits[sequence][question]`, an array in the order of that question's labels.

    With `reverse_labels` the model sees the labels in reverse order, but the result keeps the original order. The
    model runs in float32, because in bfloat16 a row's probabilities would depend on the other rows in its batch.
    """
    collator = DecisionCollator(pad_id)
    results: list[list[NDArray[np.float64]]] = [[] for _ in sequences]
    longest_first = sorted(range(len(sequences)), key=lambda index: -len(sequences[index].ids))
    model.eval()
    with progress.bar(title, len(sequences)) as advance:
        for start in range(0, len(sequences), batch_size):
            indices = longest_first[start : start + batch_size]
            batch_sequences = [sequences[index] for index in indices]
            label_orders = [
                [_order_labels(question, reverse_labels) for question in sequence.questions]
                for sequence in batch_sequences
            ]
            arrays = collator.collate_in_order(batch_sequences, label_orders)
            tensors = to_device(arrays, model.device)
            logits = compute_label_logits(model, tensors).cpu().double().numpy()
            for row, index in enumerate(indices):
                results[index] = _split_by_question(logits[row], arrays["group"][row], arrays["label_index"][row])
            advance(len(indices))
    return results


def _order_labels(question: Question, reverse: bool) -> list[int]:
    """Return the order in which to show the labels. Those of a `score` question are a scale, and are never reversed."""
    order = list(range(len(question.labels)))
    return order[::-1] if reverse and question.type != SCORE else order


def _split_by_question(
    logits: NDArray[np.float64], question_numbers: Indices, label_indices: Indices
) -> list[NDArray[np.float64]]:
    """Split one sequence's logits into an array for each question, with the labels back in their original order."""
    masks = (question_numbers == number for number in range(question_numbers.max() + 1))
    return [logits[mask][np.argsort(label_indices[mask])] for mask in masks]
