"""The `goldline` command line, built with Typer.

A function here parses its arguments, calls `goldline.commands` or `goldline.flows`, and prints the result. Its
docstring is its `--help` text. Commands import their libraries only when they are called, so that help is fast.

    init       init
    pipeline   run, build, train
    runs       evaluate, predict
    audit      audit
    score      score
    datasets   show, why, query, report, verify, export
    versions   diff, promote, copy, gc
    server     up

`options` has the arguments that commands share, and `terminal` prints. `show`, `why`, `diff` and `dry_run` format the
result of one command each, and `summaries` has the formatting that several share.
"""

import atexit
import errno
import gc
import os
import signal
import sys
from types import FrameType

import typer

from goldline.cli import audit, datasets, init, pipeline, runs, score, server, versions
from goldline.cli.options import RepeatWarningCommand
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
    score.score,
    datasets.show,
    datasets.why,
    datasets.query,
    datasets.report,
    datasets.verify,
    versions.diff,
    datasets.export,
    versions.copy,
    server.up,
    versions.promote,
    versions.gc,
):
    app.command(cls=RepeatWarningCommand)(command)

_NOT_WRITABLE_ADVICE = "Check that you have permission to write there, or choose another place with --store."
_ADVICE_BY_ERRNO = {
    errno.ENOSPC: "Free some disk space, for example with `goldline gc STORE`, and run again. Stored data is intact.",
    errno.EROFS: _NOT_WRITABLE_ADVICE,
    errno.EACCES: _NOT_WRITABLE_ADVICE,
}
_received_signals: list[int] = []


def main() -> None:
    """Run a command. The exit status is 2 for a mistake in the input, recipe or arguments, and 1 for other failures."""
    for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"):
        os.environ.setdefault(name, "1")
    signal.signal(signal.SIGTERM, _raise_on_signal)
    signal.signal(signal.SIGINT, _raise_on_signal)
    if sys.argv[1:2] == ["audit"]:
        gc.set_threshold(50_000)  # This process parses SQL into many small objects, as the workers do.
        atexit.register(gc.freeze)  # Otherwise they would all be scanned once more at the exit.
    try:
        app(prog_name="goldline")
    except KeyboardInterrupt:  # Typer handles this only once a command has started.
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if _received_signals:  # A library caught the interruption, and raised an error of its own.
            sys.exit(128 + _received_signals[0])
        if isinstance(error, MemoryError):
            sys.exit("The machine ran out of memory. Free some memory or use fewer --workers, and run again.")
        if not isinstance(error, InputError | OSError | GateError):
            raise
        err.print(str(error))
        if isinstance(error, OSError) and error.errno in _ADVICE_BY_ERRNO:
            err.print(_ADVICE_BY_ERRNO[error.errno])
        sys.exit(2 if isinstance(error, InputError) else 1)


def _raise_on_signal(signal_number: int, frame: FrameType | None) -> None:
    """Turn a signal into an exception, so that cleanup code stops the Prefect server and the worker processes."""
    _received_signals.append(signal_number)
    if signal_number == signal.SIGINT:
        raise KeyboardInterrupt
    raise SystemExit(128 + signal_number)
