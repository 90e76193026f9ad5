"""A short DPO run on LLaMA-Factory's demo pairs: the margin on the train pairs, and the scores on the held-out ones.

    python -m benchmarks.dpo [--pairs FILE] [--context N] [--epochs N]

The defaults suit a CPU, so only the shortest pairs fit the context. It exits with 1 unless the train margin rises.
"""

import argparse
import math
import statistics
import sys
import tempfile
from pathlib import Path

import goldline
from goldline.cli.summaries import format_evaluation

PAIRS = Path(__file__).parents[2] / "shared" / "data" / "chat" / "dpo_en_demo.json"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH_SIZE = 2


def run_benchmark(pairs: Path, context: int, epochs: int, store: str) -> bool:
    """Build, train and evaluate, print the results, and return whether the train margin rose."""
    train = {"model": MODEL, "objective": "dpo", "lora": {}, "context": context, "batch_size": BATCH_SIZE}
    recipe = {
        "name": "pairs",
        "kind": "chat",
        "sources": [pairs],
        "split": {"validation": 0, "test": 0.5},
        "train": train,
        "store": store,
    }
    manifest = goldline.build(recipe, workers=1).manifest
    print(f"Rows: {manifest.rows}. Dropped: {manifest.reasons}. Notes: {manifest.notes}.")

    steps_per_epoch = math.ceil(manifest.rows["train"] / BATCH_SIZE)
    run = goldline.train(recipe | {"train": train | {"steps": epochs * steps_per_epoch}})
    margins = [metrics.objective["margin"] for metrics in run.metrics()]
    epoch_margins = [statistics.fmean(margins[n * steps_per_epoch : (n + 1) * steps_per_epoch]) for n in range(epochs)]
    by_epoch = ", ".join(f"{margin:.3f}" for margin in epoch_margins)
    print(f"Train margin over {len(margins)} steps: {margins[0]:.3f} at the first, and by epoch {by_epoch}.")
    goldline.evaluate(run)
    print(format_evaluation(run.evaluations()[-1]))
    return epoch_margins[-1] > margins[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=Path, default=PAIRS)
    parser.add_argument("--context", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as store:
        sys.exit(0 if run_benchmark(arguments.pairs, arguments.context, arguments.epochs, store) else 1)


if __name__ == "__main__":
    main()
