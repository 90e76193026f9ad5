"""Report to Weights & Biases. Its own settings, such as `WANDB_ENTITY` and `WANDB_MODE`, say where and how."""

from collections.abc import Mapping, Sequence

import wandb

from goldline.errors import InputError
from goldline.schemas.run import StepMetrics
from goldline.training.reporting.protocol import Ending, TrackedRun

_EXIT_CODES = {"finished": 0, "failed": 1, "killed": 255}
_UPLOAD_SECONDS = 20
"""Without a limit, wandb would keep the process from exiting for as long as its server is down."""


class WandbTracker:
    """The `Tracker` for Weights & Biases."""

    _tracked: wandb.Run

    def __init__(self, run: TrackedRun) -> None:
        self._run = run

    @staticmethod
    def check_setup() -> None:
        if wandb.setup().settings.mode == "online" and not wandb.login(prompt=False, verify=False):
            raise InputError(
                "`train.report_to` lists wandb, but it is not logged in. Run `wandb login`, or set WANDB_API_KEY, or "
                "set WANDB_MODE=offline."
            )

    def connect(self, steps_done: int) -> int:
        self._tracked = wandb.init(
            id=self._run.id,
            name=self._run.name,
            project=wandb.setup().settings.project or self._run.dataset,
            config=self._run.parameters,
            resume="allow",
            reinit="create_new",  # A run that the caller has open is left as it is.
            settings=wandb.Settings(
                console="off", quiet=True, finish_timeout=_UPLOAD_SECONDS, finish_timeout_raises=True
            ),
        )
        # Offline, each attempt writes a folder of its own, and the earlier ones have the earlier steps.
        return steps_done if self._tracked.offline else max(self._tracked.step - 1, 0)

    def log_steps(self, steps: Sequence[StepMetrics]) -> None:
        for metrics in steps:
            self._tracked.log(metrics.to_scalars(), step=metrics.step, commit=True)

    def finish(self, ending: Ending, scores: Mapping[str, float]) -> None:
        self._tracked.summary.update(dict(scores))
        self._tracked.finish(_EXIT_CODES[ending])
