"""Loss, perplexity and bits per byte on held-out documents, and BLEU of their continuations."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from transformers import PreTrainedModel

from goldline.arrays import Indices
from goldline.loaders.order import sample_by_id
from goldline.loaders.tokens import Ids
from goldline.progress import Progress
from goldline.schemas.evaluations import MOMENTS, TextEvaluation, TextScores
from goldline.schemas.train import EvaluateSettings
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.training.devices import default_micro_batch_tokens, explain_out_of_memory
from goldline.training.generation import complete
from goldline.training.objectives.next_token import NextToken

_LARGEST_EXPONENT = 700


def evaluate_text(
    run: Run,
    split: str,
    models: Iterator[PreTrainedModel],
    settings: EvaluateSettings,
    folder: Path,
    progress: Progress,
) -> TextEvaluation:
    dataset = run.dataset()
    context, tokens, offsets = (
        run.record.settings.context_on(dataset.manifest),
        dataset.tokens(split),
        dataset.offsets(split),
    )
    names = dataset.rows(split, ["row_id"])["row_id"].to_pylist()
    ranked = sample_by_id(names, settings.limit)
    documents = [tokens[offsets[row] : offsets[row + 1]] for row in ranked]
    # The first document follows an end token, as every other does.
    stream = np.concatenate([documents[0][-1:], *documents])
    size, passages = int(_bytes(dataset, split)[ranked].sum()), _passages(documents, context, settings, progress)

    def scores(model: PreTrainedModel, moment: str) -> TextScores:
        total = _summed_loss(model, stream, context, settings.batch_size, f"evaluate {moment} training", progress)
        loss, bleu = total / (len(stream) - 1), _bleu(model, dataset, passages, settings, folder / moment, progress)
        return TextScores(loss, math.exp(min(loss, _LARGEST_EXPONENT)), total / math.log(2) / size, bleu)

    before, after = (scores(next(models), moment) for moment in MOMENTS)
    sample, unigram = len(ranked) if len(ranked) < len(names) else None, _unigram_loss(dataset, stream[1:])
    return TextEvaluation(split, len(names), sample, len(stream) - 1, len(passages), unigram, before, after)


def _bytes(dataset: Dataset, split: str) -> Indices:
    texts = (pq.ParquetFile(path).read(["text"]).column(0) for path in dataset.paths("rows", split))
    return np.concatenate([pc.binary_length(text).to_numpy().astype(np.int64) for text in texts])


def _unigram_loss(dataset: Dataset, targets: Ids) -> float:
    counts = np.ones(dataset.manifest.tokenizer.vocab_size)
    for path in dataset.paths("tokens", "train"):
        counts += np.bincount(np.load(path), minlength=len(counts))
    return float(-np.log(counts / counts.sum()) @ np.bincount(targets, minlength=len(counts)) / len(targets))


@torch.no_grad()
def _summed_loss(model: PreTrainedModel, stream: Ids, context: int, most: int, title: str, progress: Progress) -> float:
    """Over every token but the first, in blocks that don't overlap. The last block is short."""
    scorer, total, count = NextToken(model).eval(), 0.0, len(stream) - 1
    step, whole = (
        max(min(default_micro_batch_tokens(model.device) // context, most), 1) * context,
        count - count % context,
    )
    with progress.bar(title, count) as advance, explain_out_of_memory("evaluate.batch_size"):
        for start, stop in [*((at, min(at + step, whole)) for at in range(0, whole, step)), (whole, count)]:
            if stop > start:
                ids, width = (
                    torch.from_numpy(stream[start : stop + 1].astype(np.int64)).to(model.device),
                    min(context, stop - start),
                )
                total += float(scorer(ids[:-1].view(-1, width), ids[1:])["loss"])
                advance(stop - start)
    return total


def _passages(documents: Sequence[Ids], context: int, settings: EvaluateSettings, progress: Progress) -> list[Ids]:
    """Each document's start; then, while more are wanted, what follows it. None holds a document's end."""
    length = settings.prompt_tokens + settings.continuation_tokens
    if length > context or not find_spec("sacrebleu"):
        cause = f"the context is under {length} tokens" if length > context else "sacrebleu is not installed"
        progress.log(f"There is no BLEU, since {cause}.")
        return []
    counts = [min((len(ids) - 1) // length, settings.prompts) for ids in documents]
    places = sorted((turn, number) for number, count in enumerate(counts) for turn in range(count))[: settings.prompts]
    if not places:
        progress.log(f"There is no BLEU, since no held-out document has {length} tokens.")
    return [documents[number][turn * length :][:length] for turn, number in places]


def _bleu(
    model: PreTrainedModel,
    dataset: Dataset,
    passages: Sequence[Ids],
    settings: EvaluateSettings,
    out: Path,
    progress: Progress,
) -> float | None:
    if not passages:
        return None
    import sacrebleu

    prompts, tokenizer = [ids[: settings.prompt_tokens].tolist() for ids in passages], dataset.tokenizer()
    limited = replace(settings, max_new_tokens=settings.continuation_tokens)
    written = [
        one.text for one in complete(model, dataset, prompts, limited, progress, f"continue {out.name} training")
    ]
    true = tokenizer.decode_batch([ids[settings.prompt_tokens :].tolist() for ids in passages])
    lines = zip(tokenizer.decode_batch(prompts), written, true, strict=True)
    out.mkdir()
    (out / "continuations.jsonl").write_text(
        "".join(json.dumps(dict(zip(("prompt", "reply", "reference"), line, strict=True))) + "\n" for line in lines)
    )
    return float(sacrebleu.corpus_bleu(written, [true], force=True).score)
