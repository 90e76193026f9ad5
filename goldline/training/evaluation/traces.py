"""The loss on held-out traces' replies; for `sdpo`, on their recoveries, with the divergence from the first teacher."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedModel

from goldline.loaders.order import sample_by_id
from goldline.progress import Progress
from goldline.schemas.evaluations import MOMENTS, TraceEvaluation, TraceScores
from goldline.schemas.train import EvaluateSettings
from goldline.store.runs import Run
from goldline.training import steps
from goldline.training.devices import default_micro_batch_tokens, explain_out_of_memory, mixed_precision
from goldline.training.distributed import Distributed
from goldline.training.objectives import sdpo
from goldline.training.objectives.sdpo_loss import generalized_jsd, predictions
from goldline.training.objectives.sft import Sft


@torch.no_grad()
def evaluate_traces(
    run: Run,
    split: str,
    models: Iterator[PreTrainedModel],
    settings: EvaluateSettings,
    folder: Path,
    progress: Progress,
) -> TraceEvaluation:
    with explain_out_of_memory("evaluate.batch_size"):
        return (_recoveries if run.record.settings.sdpo else _replies)(run, split, models, settings, progress)


def _replies(
    run: Run, split: str, models: Iterator[PreTrainedModel], settings: EvaluateSettings, progress: Progress
) -> TraceEvaluation:
    dataset, scores = run.dataset(), []
    names, examples = dataset.rows(split, ["row_id"]).column(0).to_pylist(), dataset.examples(split)
    sample = sample_by_id(names, settings.limit)
    sequences = np.flatnonzero(np.isin(examples.rows, sample))
    for moment, model in zip(MOMENTS, models, strict=True):
        distributed, total, tokens = Distributed(model.device), 0.0, 0
        objective = Sft(model, dataset, run.record.settings, distributed)
        with progress.bar(f"evaluate {moment} training", len(sequences)) as advance:
            for some in np.array_split(sequences, -(-len(sequences) // settings.batch_size)):
                batch = objective.batch_of(examples, some)
                mean = steps.mean_metrics(
                    objective.scorer.eval(), steps.to_device(batch, distributed.device), distributed
                )["loss"]
                total, tokens = total + float(mean) * batch.targets, tokens + batch.targets
                advance(len(some))
        scores.append(TraceScores(total / tokens, None))
    return TraceEvaluation(
        split, len(names), len(sample) if len(sample) < len(names) else None, tokens, None, 0, scores[0], scores[1]
    )


def _recoveries(
    run: Run, split: str, models: Iterator[PreTrainedModel], settings: EvaluateSettings, progress: Progress
) -> TraceEvaluation:
    dataset, distilling = run.dataset(), run.record.settings.sdpo
    assert distilling
    rows, collator = sdpo.with_recoveries(dataset, split), sdpo.collator_for(dataset, distilling)
    records = rows.take(np.array(sample_by_id(rows["row_id"].to_pylist(), settings.limit), np.int64))
    windows = sdpo.windows_of(records, collator)
    tokens, scores = sdpo.targets_in(windows), [TraceScores(None, None)] * 2
    if windows:
        first, final = (model.eval() for model in models)
        sums = torch.zeros(2, 2, dtype=torch.float64)
        passes = sdpo.passes_of(windows, collator, default_micro_batch_tokens(first.device), first.device)
        with progress.bar("evaluate", len(passes)) as advance, mixed_precision(first.device):
            for arrays in passes:
                batch = {name: torch.from_numpy(array).to(first.device) for name, array in arrays.items()}
                teacher, valid = predictions(first, batch, "teacher"), batch["student_response_valid"]
                wanted = batch["input_ids"].gather(1, batch["student_response_idx"].clamp(min=0))[valid]
                for own, model in zip(sums, (first, final), strict=True):
                    logits = predictions(model, batch, "student").float()
                    apart = generalized_jsd(logits, teacher, beta=distilling.beta, temperature=distilling.temperature)
                    own += torch.stack(
                        [torch.nn.functional.cross_entropy(logits, wanted) * len(wanted), apart.sum()]
                    ).cpu()
                advance()
        scores = [TraceScores(*means) for means in (sums / tokens).tolist()]
    sample, recoveries = len(records) if len(records) < len(rows) else None, sdpo.recoveries_in(windows)
    left_out = sum(records["recoveries"].to_pylist()) - recoveries
    return TraceEvaluation(
        split, dataset.manifest.rows[split], sample, tokens, recoveries, left_out, scores[0], scores[1]
    )
