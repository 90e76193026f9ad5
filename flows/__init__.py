"""Goldline's Prefect flows. This is the only package that imports Prefect.

The names in `__all__` are public: call the flows from a flow of your own, or by themselves. They are imported on
first use, because a command must choose its Prefect server before Prefect is imported.

| module | holds |
|---|---|
| `pipeline`, `results` | the three public flows, and what they return. Start here. |
| `stages` | a Prefect task for each stage |
| `executor`, `ray` | the tasks for a stage's shards, on this machine or on a cluster |
| `monitoring`, `notifications` | a flow run's log and progress bar, and whom its failure notifies |
| `artifacts`, `artifact_tables`, `loss_curve` | the tables and the picture that a flow run shows in the UI |
| `secrets` | what is removed from a flow's parameters before Prefect stores them |
| `internals` | shortcuts through Prefect's private code, each with a fallback |
| `launch`, `environment` | how `goldline run`, `build` and `train` start a flow |
| `server`, `server_process` | the temporary server that a command starts if there is none |
| `deployments`, `up`, `serving` | scheduled runs, and `goldline up` |
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from goldline.flows.pipeline import build_dataset, run_recipe, train_model
    from goldline.flows.results import BuildResult, RunResult, TrainResult

__all__ = ["BuildResult", "RunResult", "TrainResult", "build_dataset", "run_recipe", "train_model"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'goldline.flows' has no attribute '{name}'")
    return getattr(import_module("goldline.flows.pipeline"), name)
