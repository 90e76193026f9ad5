"""`train.report_to`, with MLflow in a local SQLite file and wandb in its offline mode."""

import json
import socket
import struct
import sys
import threading
from dataclasses import replace

import pytest
import wandb
from mlflow import MlflowClient
from wandb.proto.wandb_internal_pb2 import Record

import goldline
from goldline.errors import InputError
from goldline.progress import LogProgress
from goldline.schemas.train import EvaluateSettings
from goldline.store.runs import Run
from goldline.training.evaluation.evaluate import evaluate
from goldline.training.loop import train
from goldline.training.reporting import trackers
from goldline.training.reporting.to_mlflow import MlflowTracker
from tests.shop import TINY_MODEL, valid_questions
from tests.training.runs import SETTINGS

_WANDB_HEADER_BYTES = 7


@pytest.fixture
def mlflow_client(tmp_path_factory, tmp_path, monkeypatch):
    """A client of a store that the tests share, since creating it is slow. Each test has its own experiment."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path_factory.getbasetemp()}/mlflow.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", str(tmp_path))
    return MlflowClient()


@pytest.fixture
def wandb_folder(tmp_path, monkeypatch):
    for name in ("WANDB_DIR", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    yield tmp_path / "wandb"
    wandb.teardown()


@pytest.fixture
def closed_port():
    """A local address that refuses connections, as a server that is down does."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def find_tracked_run(client, tmp_path):
    (tracked,) = client.search_runs([client.get_experiment_by_name(str(tmp_path)).experiment_id])
    return tracked


def read_losses(client, tracked):
    return sorted((metric.step, metric.value) for metric in client.get_metric_history(tracked.info.run_id, "loss"))


def list_losses(run):
    return [(metrics.step, metrics.loss) for metrics in run.metrics()]


def stop_at(step):
    def stop(metrics):
        if metrics.step == step:
            raise KeyboardInterrupt

    return stop


def read_wandb_records(path):
    """Yield the records of an offline run. Its file is a LevelDB log, and a run this small fits in one block."""
    data, offset = path.read_bytes(), _WANDB_HEADER_BYTES
    while offset < len(data):
        _, length, _ = struct.unpack_from("<IHB", data, offset)
        offset += _WANDB_HEADER_BYTES + length
        yield Record.FromString(data[offset - length : offset])


def test_a_resumed_run_continues_its_mlflow_run_which_then_gets_the_scores(dataset, mlflow_client, tmp_path):
    settings = replace(SETTINGS, steps=5, report_to="mlflow")
    with pytest.raises(KeyboardInterrupt):
        train(dataset, settings, on_step=stop_at(3))
    assert find_tracked_run(mlflow_client, tmp_path).info.status == "KILLED"
    run = train(dataset, replace(settings, micro_batch_tokens=5000))
    evaluate(run, EvaluateSettings(max_new_tokens=1), report_to=["mlflow"])

    tracked = find_tracked_run(mlflow_client, tmp_path)
    assert (tracked.info.run_name, tracked.info.status) == (
        Run.of(dataset, replace(SETTINGS, steps=5)).name,
        "FINISHED",
    )
    assert read_losses(mlflow_client, tracked) == list_losses(run)
    assert (tracked.data.params["train.steps"], tracked.data.params["dataset_version"]) == ("5", dataset.version)
    assert tracked.data.metrics["test/audited"] == 0
    assert not (run.path / "tensorboard").exists()


def test_steps_that_were_missed_in_an_outage_are_sent_after_it(dataset, mlflow_client, tmp_path, monkeypatch):
    failures, messages, log_steps = threading.Semaphore(0), [], MlflowTracker.log_steps

    def fail(self, steps):
        failures.release()
        raise ConnectionError("http://me:secret@tracker.invalid is down")

    def end_outage(metrics):
        if metrics.step == 1:
            assert all(failures.acquire(timeout=60) for _ in range(2))
        if metrics.step == 3:
            monkeypatch.setattr(MlflowTracker, "log_steps", log_steps)

    monkeypatch.setattr(trackers, "SEND_EVERY_SECONDS", 0.05)
    monkeypatch.setattr(MlflowTracker, "log_steps", fail)
    settings = replace(SETTINGS, steps=4, report_to=["mlflow"])
    run = train(dataset, settings, LogProgress(messages.append), on_step=end_outage)
    assert read_losses(mlflow_client, find_tracked_run(mlflow_client, tmp_path)) == list_losses(run)
    (warning,) = messages
    assert warning.endswith("tried again as training goes on. ConnectionError: http://tracker.invalid is down")


@pytest.mark.parametrize("hangs", [False, True])
def test_a_server_that_is_down_costs_only_a_warning(dataset, monkeypatch, hangs):
    messages = []
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if hangs:
            server.listen()
            monkeypatch.setattr(trackers, "FINISH_SECONDS", 0.2)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        run = train(dataset, replace(SETTINGS, steps=1, report_to=["mlflow"]), LogProgress(messages.append))
    for thread in threading.enumerate():
        if thread.name == "goldline-mlflow":
            thread.join()
    assert run.finished
    assert "mlflow may lack some of this run's metrics" in messages[-1]
    assert ("did not answer" in messages[-1]) == hangs


def test_a_resumed_run_continues_its_wandb_run(dataset, wandb_folder, capfd):
    settings, messages = replace(SETTINGS, steps=4, report_to=["wandb", "tensorboard"]), []
    with pytest.raises(KeyboardInterrupt):
        train(dataset, settings, on_step=stop_at(3))
    run = train(dataset, settings, LogProgress(messages.append))
    evaluate(run, EvaluateSettings(max_new_tokens=1), report_to=["wandb"])
    wandb.teardown()

    records = [record for path in wandb_folder.glob("offline-*/*.wandb") for record in read_wandb_records(path)]
    runs = {(record.run.run_id, record.run.project) for record in records if record.HasField("run")}
    assert [(run_id.rpartition("-")[0], project) for run_id, project in runs] == [(run.name, "shop")]
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    assert sorted({(row["_step"], row["loss"]) for row in rows}) == list_losses(run)
    assert "test/audited" in {item.key or item.nested_key[0] for record in records for item in record.summary.update}
    assert (messages, capfd.readouterr().out) == (["Resuming from step 2 of 4."], "")
    assert any((run.path / "tensorboard").iterdir())


def test_a_tracker_that_cannot_work_is_refused_before_training(dataset, wandb_folder, closed_port, monkeypatch):
    monkeypatch.setenv("WANDB_BASE_URL", closed_port)
    monkeypatch.setenv("WANDB_MODE", "online")
    with pytest.raises(InputError, match="wandb, but it is not logged in"):
        train(dataset, replace(SETTINGS, report_to=["wandb"]))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "htp://127.0.0.1")
    with pytest.raises(InputError, match="can't use MLFLOW_TRACKING_URI"):
        train(dataset, replace(SETTINGS, report_to=["mlflow"]))
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match=r"lists mlflow, which is not installed\. Install it, or Goldline with its"):
        train(dataset, replace(SETTINGS, report_to=["mlflow"]))
    assert not (dataset.folder / "runs").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"report_to": "wand"}, r'yaml:\d+: .*report_to can.t be "wand".*wandb'),
        ({"continue_from": "last"}, "Write `previous`"),
    ],
)
def test_a_mistake_in_the_recipe_is_named(shop, keys, message):
    with pytest.raises(InputError, match=message):
        goldline.train(shop.recipe(valid_questions([1]), training={"model": TINY_MODEL, **keys}))
