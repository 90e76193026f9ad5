"""The evaluator for `text` datasets: loss, perplexity and bits per byte, and the BLEU score of continuations."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from transformers import PreTrainedModel

from goldline.arrays import Indices
from goldline.loaders.tokens import Ids
from goldline.schemas.evaluations import TextEvaluation, TextScores
from goldline.schemas.evaluations.rows import Tally
from goldline.store.dataset import Dataset
from goldline.training.devices import default_micro_batch_tokens, explain_out_of_memory
from goldline.training.evaluation.context import EvaluationContext
from goldline.training.evaluation.token_losses import TokenLosses
from goldline.training.generation import complete

_MAX_EXPONENT = 700
"""`math.exp` overflows a little above this."""


def evaluate_text(context: EvaluationContext) -> TextEvaluation:
    """Score both models on the held-out documents, joined into one token stream as in training."""
    dataset, split = context.dataset, context.split
    sample = context.sample_split()
    tokens, offsets = dataset.tokens(split), dataset.offsets(split)
    documents = [tokens[offsets[row] : offsets[row + 1]] for row in sample.rows]
    # Every document ends with the end token. One goes in front too, so that the first document starts like the others.
    stream = np.concatenate([documents[0][-1:], *documents])
    lengths = np.diff(offsets)[sample.rows]
    byte_counts = _count_document_bytes(dataset, split)[sample.rows]
    passages = _select_passages(context, documents)
    before, _ = _score_model(context, "before", stream, lengths, int(byte_counts.sum()), passages)
    after, losses = _score_model(context, "after", stream, lengths, int(byte_counts.sum()), passages)
    context.save_row_scores(
        {
            row: {"loss": Tally(loss, int(length)), "bits_per_byte": Tally(loss / math.log(2), int(byte_count))}
            for row, loss, length, byte_count in zip(sample.rows, losses, lengths, byte_counts, strict=True)
        }
    )
    return TextEvaluation(
        split=split,
        records=sample.total,
        sample=sample.size_if_partial,
        tokens=len(stream) - 1,
        prompts=len(passages),
        unigram_loss=_compute_unigram_loss(dataset, stream[1:]),
        before=before,
        after=after,
    )


def _score_model(
    context: EvaluationContext, stage: str, stream: Ids, lengths: Indices, byte_count: int, passages: Sequence[Ids]
) -> tuple[TextScores, list[float]]:
    """Return one model's scores, and its summed loss on each document. `lengths` are the documents' token counts."""
    model = context.load_model(stage)
    losses = _compute_document_losses(context, model, stream, lengths, f"evaluate {stage} training")
    mean_loss = sum(losses) / (len(stream) - 1)
    scores = TextScores(
        loss=mean_loss,
        perplexity=math.exp(min(mean_loss, _MAX_EXPONENT)),
        bits_per_byte=sum(losses) / math.log(2) / byte_count,
        bleu=_compute_bleu(context, model, passages, stage) if passages else None,
    )
    return scores, losses


def _count_document_bytes(dataset: Dataset, split: str) -> Indices:
    """Return each document's length in UTF-8 bytes, reading one file at a time."""
    texts = (pq.ParquetFile(path).read(["text"]).column(0) for path in dataset.paths("rows", split))
    return np.concatenate([pc.binary_length(text).to_numpy().astype(np.int64) for text in texts])


def _compute_unigram_loss(dataset: Dataset, targets: Ids) -> float:
    """Return the mean loss of a baseline that predicts the train split's token frequencies, with add-one smoothing."""
    vocab_size = dataset.manifest.tokenizer.vocab_size
    counts = np.ones(vocab_size)
    for path in dataset.paths("tokens", "train"):
        counts += np.bincount(np.load(path), minlength=vocab_size)
    return float(-np.log(counts / counts.sum()) @ np.bincount(targets, minlength=vocab_size) / len(targets))


def _compute_document_losses(
    context: EvaluationContext, model: PreTrainedModel, stream: Ids, lengths: Indices, title: str
) -> list[float]:
    """Sum the loss over each document's tokens, in non-overlapping blocks of the length that training used."""
    block_length = context.run.record.settings.context_for(context.dataset.manifest)
    blocks_per_batch = max(
        min(default_micro_batch_tokens(model.device) // block_length, context.settings.batch_size), 1
    )
    target_count = len(stream) - 1
    compute_losses, document_ends, totals = TokenLosses(model), np.cumsum(lengths), np.zeros(len(lengths))
    with context.progress.bar(title, target_count) as advance, explain_out_of_memory("evaluate.batch_size"):
        for start, stop in _plan_batches(target_count, block_length, blocks_per_batch):
            ids = stream[start : stop + 1].astype(np.int64)
            losses = compute_losses(ids[:-1].reshape(-1, min(block_length, stop - start)), ids[1:])
            np.add.at(totals, np.searchsorted(document_ends, np.arange(start, stop), "right"), losses)
            advance(stop - start)
    return list(map(float, totals))


def _plan_batches(token_count: int, block_length: int, blocks_per_batch: int) -> list[tuple[int, int]]:
    """Return each batch's start and stop. If the last block is short, it is a batch of its own."""
    full_blocks_end = token_count - token_count % block_length
    batch_tokens = blocks_per_batch * block_length
    spans = [(start, min(start + batch_tokens, full_blocks_end)) for start in range(0, full_blocks_end, batch_tokens)]
    if full_blocks_end < token_count:
        spans.append((full_blocks_end, token_count))
    return spans


def _select_passages(context: EvaluationContext, documents: Sequence[Ids]) -> list[Ids]:
    """Choose the passages for BLEU, each of which is a prompt followed by its reference continuation.

    The first passage of every document is taken, then the second, and so on until there are enough. No passage
    includes a document's end token. If BLEU can't be computed, this logs why and returns no passages.
    """
    settings = context.settings
    length = settings.prompt_tokens + settings.continuation_tokens
    if length > context.run.record.settings.context_for(context.dataset.manifest):
        context.progress.warn(f"Skipping BLEU, because the context is shorter than a passage of {length} tokens.")
        return []
    if not find_spec("sacrebleu"):
        context.progress.warn("Skipping BLEU, because sacrebleu is not installed.")
        return []
    candidates = sorted(
        (passage_number * length, document_number)
        for document_number, ids in enumerate(documents)
        for passage_number in range(min((len(ids) - 1) // length, settings.prompts))
    )
    selected = candidates[: settings.prompts]
    if not selected:
        context.progress.warn(f"Skipping BLEU, because no held-out document has {length} tokens.")
    return [documents[document_number][start : start + length] for start, document_number in selected]


def _compute_bleu(context: EvaluationContext, model: PreTrainedModel, passages: Sequence[Ids], stage: str) -> float:
    """Continue each passage's prompt, save the results in `continuations.jsonl`, and return their corpus BLEU."""
    import sacrebleu

    prompt_length, tokenizer = context.settings.prompt_tokens, context.dataset.tokenizer()
    prompts = [ids[:prompt_length].tolist() for ids in passages]
    references = tokenizer.decode_batch([ids[prompt_length:].tolist() for ids in passages])
    settings = replace(context.settings, max_new_tokens=context.settings.continuation_tokens)
    completions = complete(model, context.dataset, prompts, settings, context.progress, f"continue {stage} training")
    replies = [completion.text for completion in completions]

    lines = [
        json.dumps({"prompt": prompt, "reply": reply, "reference": reference}) + "\n"
        for prompt, reply, reference in zip(tokenizer.decode_batch(prompts), replies, references, strict=True)
    ]
    (context.folder / stage).mkdir()
    (context.folder / stage / "continuations.jsonl").write_text("".join(lines))
    return float(sacrebleu.corpus_bleu(replies, [references], force=True).score)
