"""Two trainings at once in one process, as when a flow trains two recipes concurrently."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import pytest

from goldline.progress import LogProgress
from goldline.schemas.train import LoraSettings
from goldline.training.devices import exclusive_use_of_torch
from goldline.training.loop import train
from goldline.training.models.loading import check_model
from tests.training.runs import SETTINGS, save_random_model, weights

TRAIN_IN_TWO_THREADS = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
import goldline
from goldline.schemas.train import TrainSettings

def import_and_train(address):
    from goldline.training.devices import exclusive_use_of_torch

    with exclusive_use_of_torch():
        from goldline.training.loop import train
    return train(goldline.open(address), TrainSettings.from_fields(json.loads(sys.argv[1]))).finished

assert "torch" not in sys.modules
with ThreadPoolExecutor(2) as executor:
    assert all(executor.map(import_and_train, sys.argv[2:]))
"""


def test_two_concurrent_trainings_give_the_same_weights_as_sequential_ones(datasets, tmp_path):
    save_random_model(datasets["sft"], tmp_path / "base")
    lora_settings = replace(SETTINGS, model=str(tmp_path / "base"), lora=LoraSettings(4, dropout=0.1), seed=7)
    jobs = [(datasets["pretrain"], SETTINGS), (datasets["sft"], lora_settings)]
    expected_weights = []
    for dataset, settings in jobs:
        run = train(dataset, settings)
        expected_weights.append(weights(run))
        shutil.rmtree(run.path)

    sigterm_handler = signal.getsignal(signal.SIGTERM)
    with ThreadPoolExecutor(1) as executor:
        background_run = executor.submit(train, *jobs[0])
        main_thread_run = train(*jobs[1])
    assert [weights(background_run.result()), weights(main_thread_run)] == expected_weights
    assert signal.getsignal(signal.SIGTERM) == sigterm_handler


def test_checking_a_model_waits_for_the_thread_that_is_using_torch_and_says_so():
    messages = []
    waiting = threading.Event()

    def log(message):
        messages.append(message)
        waiting.set()

    with ThreadPoolExecutor(1) as executor, exclusive_use_of_torch():
        check_model(SETTINGS, 64, LogProgress(log))
        assert messages == []  # The thread that holds the lock doesn't wait for it.
        check = executor.submit(check_model, SETTINGS, 64, LogProgress(log))
        assert waiting.wait(timeout=60)
        assert not check.done()
    check.result()
    assert messages == ["Waiting for another training or evaluation in this process to finish."]


@pytest.mark.slow
def test_two_threads_can_import_torch_and_train_in_a_fresh_process(datasets):
    addresses = [dataset.address for dataset in datasets.values()]
    command = [sys.executable, "-c", TRAIN_IN_TWO_THREADS, json.dumps(asdict(SETTINGS)), *addresses]
    subprocess.run(command, check=True, timeout=300)
