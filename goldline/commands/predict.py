"""predict: answer new records with a trained model."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.train import EvaluateSettings
from goldline.store.runs import Run


def predict(
    run: Run,
    questions: Path | Sequence[Mapping[str, object]],
    databases: Path | None,
    settings: EvaluateSettings,
    progress: Progress,
    device: str,
) -> list[dict[str, object]]:
    """For each record in order: the model's answer, or else its `problem`."""
    from goldline.kinds.registry import get_kind

    dataset = run.dataset()
    with tempfile.TemporaryDirectory() as folder:
        path = questions if isinstance(questions, Path) else Path(folder, "records.jsonl")
        if not isinstance(questions, Path):
            path.write_text("".join(json.dumps(one) + "\n" for one in questions))
        records = get_kind(dataset.manifest.kind).prepare_prediction(dataset, path, databases).to_pylist()
    if not records:
        raise InputError("There is no record to answer. Give at least one.")
    if all(record["problem"] for record in records):
        raise InputError(f"No record can be used. At position 0: {records[0]['problem']}.")
    from goldline.training import devices
    from goldline.training.evaluation import evaluate as evaluation
    from goldline.training.evaluation import prediction

    model = evaluation.final_model(run).to(devices.choose_device(device))
    return prediction.predict(model, run, records, settings, progress)
