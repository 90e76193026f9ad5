"""What every check is given, and what it returns."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from benchmarks.gpu.imitation import imitate_gpu
from benchmarks.synthetic import write_synthetic_dataset
from goldline.progress import WarningRecorder
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.training.loop import train

Value = TypeVar("Value")


@dataclass(frozen=True)
class Finding:
    """What a check measured."""

    status: str
    """`ok`, `WRONG`, `MISSED` for a speed below its target, `measured` for one that has none, or `skipped`."""
    summary: str
    figures: dict[str, float]


def judge(passed: bool, summary: str, **figures: float) -> Finding:
    return Finding("ok" if passed else "WRONG", summary, figures)


@dataclass(frozen=True)
class CheckContext:
    """The device that is being checked. If it is the CPU, it imitates a GPU, and every size is tiny."""

    device: torch.device
    folder: Path
    """An empty folder for the check's datasets and runs."""
    progress: WarningRecorder
    """A warning, such as that of a fast path which can't be used, fails the check."""

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def choose(self, on_gpu: Value, on_cpu: Value) -> Value:
        return on_gpu if self.is_gpu else on_cpu

    def gpu_paths(self) -> AbstractContextManager[None]:
        """Return a block in which the device takes the GPU's paths."""
        return nullcontext() if self.is_gpu else imitate_gpu()

    def train(self, dataset: Dataset, settings: TrainSettings) -> Run:
        with self.gpu_paths():
            return train(dataset, replace(settings, device=self.device.type), self.progress)

    def write_dataset(self, objective: str, context: int, rows: int) -> Dataset:
        return write_synthetic_dataset(self.folder / objective, objective, context, rows)

    def make_model(self, fields: dict[str, Any], dtype: torch.dtype = torch.float32) -> PreTrainedModel:
        """Build a model with random weights and no special tokens on the device. It is a Llama by default."""
        defaults = {"model_type": "llama", "tie_word_embeddings": True, "bos_token_id": None, "eos_token_id": None}
        torch.manual_seed(0)
        with self.device:
            return AutoModelForCausalLM.from_config(AutoConfig.for_model(**defaults | fields), dtype=dtype).eval()

    def time(self, work: Callable[[], object]) -> float:
        """Return the seconds that the work takes, including what it leaves queued on the GPU."""
        self._wait()
        started = time.perf_counter()
        work()
        self._wait()
        return time.perf_counter() - started

    def _wait(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize()


def describe_model(
    width: int, layers: int, heads: int, mlp_width: int, vocab_size: int, **others: Any
) -> dict[str, Any]:
    """Return a model's configuration fields."""
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    return sizes | {"intermediate_size": mlp_width, "vocab_size": vocab_size} | others


TINY_MODEL = describe_model(32, 1, 2, 64, 300, num_key_value_heads=1)
