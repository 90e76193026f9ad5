"""The `goldline` command. Each command imports its libraries when it is called, so that help is quick."""

import errno
import os
import signal
import sys
from types import FrameType

import typer

from goldline.cli import audit, datasets, handoff, init, operations, pipeline, runs
from goldline.cli.terminal import err
from goldline.errors import GateError, InputError

app = typer.Typer(
    help="Turn raw training data into a checked, versioned, tokenized dataset, and train a model on it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    init.init,
    pipeline.run,
    pipeline.build,
    pipeline.train,
    runs.evaluate,
    runs.predict,
    audit.audit,
    datasets.show,
    datasets.why,
    datasets.query,
    datasets.report,
    datasets.verify,
    handoff.diff,
    handoff.export,
    operations.copy,
    operations.up,
    operations.promote,
    operations.gc,
):
    app.command()(command)


_signals: list[int] = []
_ADVICE: dict[int | None, str] = {
    errno.ENOSPC: "\nMake room, as `goldline gc STORE` does, and run again. What is stored is whole.",
    **dict.fromkeys(
        (errno.EROFS, errno.EACCES), "\nCheck that you may write there, or choose another place with --store."
    ),
}


def main() -> None:
    """Exit 2 for a mistake in the input, recipe or call, and 1 for any other failure."""
    for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"):
        os.environ.setdefault(name, "1")
    signal.signal(signal.SIGTERM, _terminate)
    signal.signal(signal.SIGINT, _terminate)
    try:
        app(prog_name="goldline")
    except Exception as error:
        if _signals:  # A library has made an error of its own out of the interruption.
            sys.exit(128 + _signals[0])
        if not isinstance(error, InputError | OSError | GateError):
            raise
        err.print(str(error) + _ADVICE.get(getattr(error, "errno", None), ""))
        sys.exit(2 if isinstance(error, InputError) else 1)


def _terminate(number: int, frame: FrameType | None) -> None:
    """Unwind, so that the server and the workers are stopped too."""
    _signals.append(number)
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
