"""Measure the memory of Goldline's own training step and evaluation, on tensors that have a shape but no data.

The model's weights are torch's fake tensors, the other ranks are its fake process group, and its `MemTracker` adds up
the storage that is alive. The code takes the paths that it takes on a GPU, apart from compilation and CUDA graphs.
Nothing here uses the estimate.
"""

import gc
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.distributed._tools.mem_tracker import MemTracker
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModelForCausalLM

from goldline.progress import SILENT
from goldline.schemas.run import RunRecord
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.training import devices, generation, loop, steps
from goldline.training.decoding.static import StaticDecoder
from goldline.training.distributed import Distributed
from goldline.training.evaluation.context import EvaluationContext
from goldline.training.evaluation.evaluate import EVALUATORS
from goldline.training.models import encoders, experts, loading, logits
from goldline.training.models.pretrained import LoadedModel, ModelSource
from goldline.training.objectives import batching
from goldline.training.optimizers import make_optimizer
from goldline.training.parallel import sharding
from goldline.training.preparation import configure_model
from goldline.training.trainer import Trainer

CPU = torch.device("cpu")


def measure_training(dataset: Dataset, settings: TrainSettings, gpu_count: int) -> dict[str, int]:
    """Return rank 0's peak bytes in `training`, and for `grpo` in `sampling`.

    The settings must name `micro_batch_tokens` and, for several GPUs, `distributed`. It takes two steps, because the
    optimizer has no state before the first. DDP can't take fake tensors, so its model must be small enough to run.
    """
    distributed = _EqualRanks(CPU, 0, gpu_count)
    settings = replace(settings, compile=False)
    with _fake_gpus(gpu_count, real_tensors=settings.distributed == "ddp") as tracker:
        with tracker:
            dtype = torch.bfloat16 if settings.lora else torch.float32
            model = loading.load_starting_model(settings, dataset, dtype=dtype).model
            configure_model(model, settings, None, CPU)
            if gpu_count > 1 and settings.distributed == "fsdp":
                sharding.shard(model, distributed)
            optimizer = make_optimizer(model, settings)
            objective = loop.make_objective(model, dataset, settings, distributed, SILENT)
            run = Run(dataset.home.location / "fake")
            record = RunRecord(dataset.name, dataset.version, settings, None, 0, "fake")
            trainer = Trainer(run, record, model, objective, optimizer, distributed, SILENT, lambda: True)
        if isinstance(trainer.loss_module, DistributedDataParallel):  # The fake process group returns no sum.
            trainer.loss_module.register_comm_hook(None, noop_hook)
        batches, peaks = objective.batches(0), {}
        for step in (1, 2):
            with _record_peak(tracker, peaks, "sampling"):
                batch = steps.to_tensors(next(batches), CPU)
            with _record_peak(tracker, peaks, "training"):
                trainer.train_step(step, batch)
    return peaks if objective.on_policy else {"training": peaks["training"]}


def measure_evaluation(dataset: Dataset, settings: TrainSettings, evaluation: EvaluateSettings, gpu_bytes: int) -> int:
    """Return the peak bytes of the evaluator for the dataset's kind, on a GPU with this much memory."""
    record = RunRecord(dataset.name, dataset.version, settings, None, 0, "fake")
    run: Any = SimpleNamespace(record=record, parent=None, verify_model=lambda: settings.model, dataset=lambda: dataset)
    peaks: dict[str, int] = {}
    with (
        _fake_gpus(1) as tracker,
        patch.object(devices, "get_gpu_memory", lambda device: gpu_bytes),
        tempfile.TemporaryDirectory() as folder,
        _record_peak(tracker, peaks, "evaluation"),
    ):
        context = EvaluationContext(run, dataset, "test", evaluation, CPU, Path(folder), SILENT)
        EVALUATORS[dataset.manifest.kind](context)
    return peaks["evaluation"]


@contextmanager
def _record_peak(tracker: MemTracker, peaks: dict[str, int], phase: str) -> Iterator[None]:
    gc.collect()
    with tracker:  # Entering it starts a new peak from what is alive.
        yield
    peaks[phase] = tracker.get_tracker_snapshot("peak")[CPU]["Total"]


@contextmanager
def _fake_gpus(count: int, real_tensors: bool = False) -> Iterator[MemTracker]:
    """Make new tensors fake and the CPU pass for one of `count` GPUs, and yield a tracker of their memory."""
    with ExitStack() as stack:
        if count > 1:
            torch.distributed.init_process_group("fake", rank=0, world_size=count, store=FakeStore())
            stack.callback(torch.distributed.destroy_process_group)
        for replacement in (
            patch.object(devices, "supports_bfloat16", lambda device: True),
            patch.dict(logits.CHUNK_ROWS, cpu=logits.CHUNK_ROWS["cuda"]),
            patch.dict(batching.MICRO_BATCH_OVERHEAD_TOKENS, cpu=batching.MICRO_BATCH_OVERHEAD_TOKENS["cuda"]),
            patch.object(loading, "load_pretrained", _build_fake_model),
            patch.object(generation, "choose_decoder", lambda *arguments: StaticDecoder),
            patch.object(generation.Generator, "_generate_batch", _generate_briefly),
            patch.object(torch, "from_numpy", _with_real_tensors(torch.from_numpy)),
            patch.object(sharding.DeviceMesh, "from_group", _with_real_tensors(sharding.DeviceMesh.from_group)),
        ):
            stack.enter_context(replacement)
        if not real_tensors:
            stack.enter_context(patch.object(torch.nn.Module, "_apply", _convert_weights))
            stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
            stack.enter_context(_MadeUpValues())
        tracker = MemTracker()
        # Only the total is needed, and the figures for each module don't allow a second forward pass.
        tracker._mod_tracker = MagicMock(is_bw=False)
        yield tracker


class _EqualRanks(Distributed):
    """A rank that takes every other rank's Python values to equal its own."""

    def all_gather(self, items: list[Any]) -> list[Any]:
        return items * self.size


class _MadeUpValues(TorchFunctionMode):
    """Keeps token ids and positions real, and answers for the values of fake tensors: 0, and yes to any comparison.

    So every check that compares a fast path with the plain one passes.
    """

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        tensors = [value for value in tree_leaves((arguments, options)) if isinstance(value, torch.Tensor)]
        if any(isinstance(tensor, FakeTensor | DTensor) for tensor in tensors):
            name = getattr(function, "__name__", "")
            if name in ("equal", "allclose", "__bool__"):
                return True
            if name == "__deepcopy__":
                original, memo = arguments
                copied = torch.nn.Parameter(original.detach().clone(), original.requires_grad)
                return memo.setdefault(id(original), copied)
            if name in ("numpy", "tolist", "item", "__float__"):
                zeros = np.zeros(tuple(tensors[0].shape), np.float32 if tensors[0].is_floating_point() else np.int64)
                return zeros if name == "numpy" else zeros.tolist()
        elif tensors or function in (torch.arange, torch.tensor):
            function = _with_real_tensors(function)
        return function(*arguments, **options)


def _with_real_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        with unset_fake_temporarily():
            return function(*arguments, **options)

    return call


def _convert_weights(model: torch.nn.Module, convert: Callable[..., torch.Tensor], recurse: bool = True) -> Any:
    """Do what `Module.to` does, which fails on a fake weight that is being tracked."""
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if (converted := convert(weight)) is not weight:
                setattr(module, name, torch.nn.Parameter(converted.detach(), weight.requires_grad))
    return model


def _build_fake_model(source: ModelSource, progress: object = SILENT) -> LoadedModel:
    config = AutoConfig.from_pretrained(source.name)
    config.update({"label_similarity": 1.0, "decision_temperatures": {}})
    model_class: Any = encoders.configure_classifier(source.name, config) if source.is_encoder else AutoModelForCausalLM
    model = model_class.from_config(config, dtype=source.dtype)
    experts.prepare_experts(model)
    return LoadedModel(model, None, {})


_generate_batch = generation.Generator._generate_batch


def _generate_briefly(generator: Any, decoder: Any, requests: list[Any], token_limits: list[int]) -> list[list[int]]:
    """Decode two tokens, and make up the rest. The cache has its full size from the start, so the peak is the same."""
    _generate_batch(generator, decoder, requests, [2] * len(requests))
    rng = np.random.default_rng(0)
    return [rng.integers(70, 90, limit).tolist() for limit in token_limits]
