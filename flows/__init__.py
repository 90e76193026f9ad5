"""Goldline's Prefect flows. This is the only package that imports Prefect.

The names in `__all__` are public: call the flows from a flow of your own, or by themselves. They are imported on
first use, because a command must choose its Prefect server before Prefect is imported.

| module | holds |
|---|---|
| `pipeline` | the three public flows. Start here. |
| `stages` | a Prefect task for each stage |
| `executor`, `ray` | the tasks for a stage's shards, on this machine or on a cluster |
| `monitoring`, `artifacts`, `notifications` | what a run shows in the UI, and whom it notifies |
| `launch`, `server` | how `goldline run`, `build` and `train` start a flow, and a server if there is none |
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
