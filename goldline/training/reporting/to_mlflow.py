"""Report to MLflow. Its own environment variables, such as `MLFLOW_TRACKING_URI`, say where."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from urllib.parse import urlsplit

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from goldline.errors import InputError, redact_secrets
from goldline.schemas.run import StepMetrics
from goldline.training.reporting.protocol import Ending, TrackedRun

_DATABASE_SERVERS = ("postgresql", "mysql", "mssql")
_ID_TAG = "goldline.run_id"
_INVALID_KEY_CHARACTER = re.compile(r"[^\w.\- ]")


class MlflowTracker:
    """The `Tracker` for MLflow. It has its own client, so the caller's active MLflow run is untouched."""

    def __init__(self, run: TrackedRun) -> None:
        self._run = run
        self._run_id = ""
        # MLflow would print a link on standard output, which is kept for the command's result.
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

    @staticmethod
    def check_setup() -> None:
        if urlsplit(mlflow.get_tracking_uri()).scheme.partition("+")[0] in _DATABASE_SERVERS:
            return  # Making a client would connect, and the server may be down for now.
        try:
            MlflowClient()
        except Exception as error:  # A file that can't be opened raises SQLAlchemy's errors, or the system's.
            cause = " ".join(redact_secrets(str(error)).split())
            raise InputError(f"`train.report_to` lists mlflow, but it can't use MLFLOW_TRACKING_URI. {cause}") from None

    @cached_property
    def _client(self) -> MlflowClient:
        return MlflowClient()

    def connect(self, steps_done: int) -> int:
        client, run = self._client, self._run
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or run.dataset
        experiment = client.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
        found = client.search_runs([experiment_id], f"tags.`{_ID_TAG}` = '{run.id}'")
        tracked = found[0] if found else client.create_run(experiment_id, tags={_ID_TAG: run.id}, run_name=run.name)
        self._run_id = tracked.info.run_id
        client.update_run(self._run_id, status="RUNNING")
        if not tracked.data.params:  # MLflow refuses to change one, and a run may resume with another micro-batch.
            params = [Param(_INVALID_KEY_CHARACTER.sub("_", key), str(value)) for key, value in run.parameters.items()]
            client.log_batch(self._run_id, params=params, synchronous=True)
        return max((metric.step for metric in client.get_metric_history(self._run_id, "loss")), default=0)

    def log_steps(self, steps: Sequence[StepMetrics]) -> None:
        self._log({metrics.step: metrics.to_scalars() for metrics in steps})

    def finish(self, ending: Ending, scores: Mapping[str, float]) -> None:
        self._log({self._run.steps: scores})
        self._client.set_terminated(self._run_id, ending.upper())

    def _log(self, values_by_step: Mapping[int, Mapping[str, float]]) -> None:
        milliseconds = int(time.time() * 1000)
        metrics = [
            Metric(name, value, milliseconds, step)
            for step, values in values_by_step.items()
            for name, value in values.items()
        ]
        self._client.log_batch(self._run_id, metrics, synchronous=True)
