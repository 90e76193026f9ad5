"""Run a trained model on new records. This serves `goldline.predict` and `goldline predict`."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from goldline.errors import InputError
from goldline.gold.engines.database import Place
from goldline.progress import Progress
from goldline.schemas.train import EvaluateSettings
from goldline.sources.fetch.selection import ONE_RECORD_A_LINE_SUFFIX
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions
from goldline.sources.rewrite import copy_as_json_lines
from goldline.sources.tables import write_table_source
from goldline.store.runs import Run


def predict(
    run: Run,
    inputs: Path | Iterable[Mapping[str, object]],
    databases: Sequence[Place],
    settings: EvaluateSettings,
    progress: Progress,
    device: str,
    read_options: ReadOptions = DEFAULT_OPTIONS,
    descriptions: Sequence[Path] = (),
) -> list[dict[str, object]]:
    """Return the model's answer to each record of a file or table, in order.

    A record that can't be used has a `problem` instead of an answer. SQL questions are asked about the databases in
    the places `databases`, or else about the dataset's own. `descriptions` are files or folders that describe them.
    """
    from goldline.kinds.registry import get_kind
    from goldline.kinds.sql.new_questions import prepare_questions

    dataset = run.dataset()
    kind = dataset.manifest.kind
    settings.check_kind(kind)
    if (databases or descriptions) and kind != "sql":
        flag = "--databases" if databases else "--descriptions"
        raise InputError(f"{run} was trained on {kind}, which has no databases. Leave out {flag}.")
    with tempfile.TemporaryDirectory() as scratch:
        if not isinstance(inputs, Path):
            path = write_table_source(inputs, Path(scratch))
        elif read_options == DEFAULT_OPTIONS:
            path = inputs
        else:  # A kind is given only a path to read.
            path = Path(scratch, f"records{ONE_RECORD_A_LINE_SUFFIX}")
            copy_as_json_lines(inputs, str(inputs), read_options, path, progress.warn)
        try:
            if kind == "sql":
                records = prepare_questions(dataset, path, databases, descriptions, progress.warn).to_pylist()
            else:
                records = get_kind(kind).prepare_prediction(dataset, path, ()).to_pylist()
        except InputError as error:  # The user has never seen the temporary file.
            name = str(inputs) if isinstance(inputs, Path) else "records"
            raise type(error)(str(error).replace(str(path), name)) from None
    if not records:
        raise InputError("There is no record to answer. Give at least one.")
    if all(record["problem"] for record in records):
        raise InputError(f"No record can be used. At position 0: {records[0]['problem']}.")

    # torch is slow to import, so the input is checked first.
    from goldline.training.evaluation import evaluate as evaluation
    from goldline.training.evaluation import prediction

    model = evaluation.load_run_model(run, device)
    return prediction.predict(model, run, records, settings, progress)
