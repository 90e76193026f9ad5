"""Fixtures that run a test on a CPU that imitates a GPU, and on a real one if there is one."""

import pytest
import torch

from benchmarks.gpu.imitation import imitate_gpu
from benchmarks.synthetic import write_synthetic_dataset
from goldline.progress import SILENT, WarningRecorder
from tests.training.parallel.conftest import fork_workers  # noqa: F401

ON_CUDA = pytest.param(
    "cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]
)


@pytest.fixture(params=["imitated", ON_CUDA])
def gpu(request, monkeypatch):
    """The device on which the GPU's paths are taken."""
    torch.compiler.reset()
    if request.param == "cuda":
        yield torch.device("cuda")
    else:
        with imitate_gpu():
            yield torch.device("cpu")
            monkeypatch.undo()  # A test may have patched over the imitation, so its patches must be undone first.


@pytest.fixture
def progress():
    return WarningRecorder(SILENT)


@pytest.fixture
def make_dataset(tmp_path):
    return lambda objective: write_synthetic_dataset(tmp_path / objective, objective, 64, 24)
