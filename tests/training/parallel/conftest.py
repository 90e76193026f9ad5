"""Fixtures for training on several processes."""

from functools import partial
from types import SimpleNamespace

import pytest

from goldline.training.parallel import launch
from tests.training.parallel.forking import ForkedWorker


@pytest.fixture
def fork_workers(monkeypatch):
    """Make `launch` fork its workers. Call the result with a function for later workers to run first, or with None."""

    def prepare_with(prepare):
        replaced = vars(launch.subprocess) | {"Popen": partial(ForkedWorker, prepare=prepare)}
        monkeypatch.setattr(launch, "subprocess", SimpleNamespace(**replaced))

    prepare_with(None)
    return prepare_with
