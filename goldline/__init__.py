"""Goldline turns raw training data into a checked, versioned, tokenized dataset, and trains a model on it.

The names in `__all__` are public. Each one is imported when it is first used, so that a machine which only trains
doesn't need the libraries of a build. The Prefect flows are in `goldline.flows`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from goldline.errors import GateError, InputError

if TYPE_CHECKING:
    from goldline.api import build, evaluate, load_model_and_tokenizer, open, predict, prompt_dataset, train
    from goldline.commands.audit import AuditResult, audit
    from goldline.commands.score import score
    from goldline.kinds.sql.standalone import (
        filter_questions_by_difficulty,
        load_question_prompts,
        validate_no_data_leak,
    )
    from goldline.loaders.decisions import DecisionCollator
    from goldline.schemas.scores import ScoreResult
    from goldline.scoring.reward import SqlReward
    from goldline.store.dataset import Dataset
    from goldline.store.runs import Run
    from goldline.tokenizing.decisions import DecisionEncoder
    from goldline.training.objectives.sdpo_batches import SdpoCollator, response_indices
    from goldline.training.objectives.sdpo_loss import generalized_jsd, sdpo_loss

__all__ = [
    "AuditResult",
    "Dataset",
    "DecisionCollator",
    "DecisionEncoder",
    "GateError",
    "InputError",
    "Run",
    "ScoreResult",
    "SdpoCollator",
    "SqlReward",
    "audit",
    "build",
    "evaluate",
    "filter_questions_by_difficulty",
    "generalized_jsd",
    "load_model_and_tokenizer",
    "load_question_prompts",
    "open",
    "predict",
    "prompt_dataset",
    "response_indices",
    "score",
    "sdpo_loss",
    "train",
    "validate_no_data_leak",
]

_NAMES_BY_MODULE = {
    "api": ("build", "evaluate", "load_model_and_tokenizer", "open", "predict", "prompt_dataset", "train"),
    "commands.audit": ("AuditResult", "audit"),
    "commands.score": ("score",),
    "kinds.sql.standalone": ("filter_questions_by_difficulty", "load_question_prompts", "validate_no_data_leak"),
    "loaders.decisions": ("DecisionCollator",),
    "schemas.scores": ("ScoreResult",),
    "scoring.reward": ("SqlReward",),
    "store.dataset": ("Dataset",),
    "store.runs": ("Run",),
    "tokenizing.decisions": ("DecisionEncoder",),
    "training.objectives.sdpo_batches": ("SdpoCollator", "response_indices"),
    "training.objectives.sdpo_loss": ("generalized_jsd", "sdpo_loss"),
}


def __getattr__(name: str) -> object:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"goldline.{module}"), name)
    raise AttributeError(f"module 'goldline' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
