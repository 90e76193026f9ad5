"""Arguments and options that several commands share."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

from goldline.cli.terminal import err
from goldline.progress import LogProgress


class RepeatWarningCommand(TyperCommand):
    """A command that warns when an option that takes one value is given several. Typer silently keeps the last.

    This is not an error, because scripts override an option by appending it.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters_seen = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(parameters_seen).items():
            if count > 1 and isinstance(option, TyperOption) and not option.multiple and not option.is_flag:
                LogProgress(err.print).warn(f"{option.opts[0]} is given {count} times. Only its last value is used.")
        return super().parse_args(ctx, args)


Recipe = Annotated[Path, Argument(metavar="RECIPE", help="The recipe's YAML file.")]
Address = Annotated[
    str, Argument(metavar="DATASET", help="STORE/NAME for a dataset's latest version, or STORE/NAME@VERSION.")
]
RunAddress = Annotated[
    str, Argument(metavar="RUN", help="STORE/NAME/runs/RUN, or STORE/NAME for the dataset's newest training run.")
]
Store = Annotated[
    str | None, Option(metavar="URI", help="The folder or s3:// address that holds datasets. Overrides the recipe.")
]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="Number of worker processes. Default: one per core.")]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help='The address of a running Ray cluster, or "off". Overrides the recipe.')
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Device = Annotated[str, Option(help="Where to run the model: auto, cpu, cuda or mps.")]
RetrainTokenizer = Annotated[
    bool, Option("--retrain-tokenizer", help="Train a new tokenizer instead of reusing the dataset's current one.")
]
ResumeFrom = Annotated[
    str | None, Option(metavar="RUN", help="Continue training from another run, even one that used different data.")
]
