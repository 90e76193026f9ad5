"""Goldline: raw training data to a checked, versioned, tokenized dataset and a trained model.

What is named in `__all__` is public. Each name imports its libraries when it is first used, so that a
training machine needs none of the build's.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from goldline.errors import GateError, InputError

if TYPE_CHECKING:
    from goldline.api import build, load_model_and_tokenizer, open, predict, prompt_dataset
    from goldline.kinds.sql.standalone import (
        filter_questions_by_difficulty,
        load_question_prompts,
        validate_no_data_leak,
    )
    from goldline.loaders.decisions import DecisionCollator
    from goldline.scoring.reward import SqlReward
    from goldline.store.dataset import Dataset
    from goldline.tokenizing.decisions import DecisionEncoder
    from goldline.training.objectives.sdpo_batches import SdpoCollator, response_indices
    from goldline.training.objectives.sdpo_loss import generalized_jsd, sdpo_loss

__all__ = [
    "Dataset",
    "DecisionCollator",
    "DecisionEncoder",
    "GateError",
    "InputError",
    "SdpoCollator",
    "SqlReward",
    "build",
    "filter_questions_by_difficulty",
    "generalized_jsd",
    "load_model_and_tokenizer",
    "load_question_prompts",
    "open",
    "predict",
    "prompt_dataset",
    "response_indices",
    "sdpo_loss",
    "validate_no_data_leak",
]

_HOMES = {
    **dict.fromkeys(("Dataset", "build", "load_model_and_tokenizer", "open", "predict", "prompt_dataset"), "api"),
    **dict.fromkeys(("SdpoCollator", "response_indices"), "training.objectives.sdpo_batches"),
    **dict.fromkeys(("generalized_jsd", "sdpo_loss"), "training.objectives.sdpo_loss"),
    "DecisionCollator": "loaders.decisions",
    "DecisionEncoder": "tokenizing.decisions",
    "SqlReward": "scoring.reward",
    **dict.fromkeys(
        ("filter_questions_by_difficulty", "load_question_prompts", "validate_no_data_leak"), "kinds.sql.standalone"
    ),
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'goldline' has no attribute '{name}'")
    return getattr(import_module(f"goldline.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
