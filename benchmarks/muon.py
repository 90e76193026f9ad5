"""Muon against AdamW on the shared text: does Muon reach AdamW's held-out loss in 75% of the steps?

    python -m benchmarks.muon [--text FOLDER] [--steps N]

Each optimizer trains a small Llama from scratch at every rate of one grid. Muon's runs have 75% of the steps, with a
complete schedule of their own. The validation loss chooses each one's rate, and the chosen runs are then scored on the
test split. It exits with 1 unless Muon's test loss is at most AdamW's, and neither best rate is at the grid's edge.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import goldline

TEXT = Path(__file__).parents[2] / "shared" / "data" / "text"
MODEL = {"hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 3, "num_attention_heads": 3}
LEARNING_RATES = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032)
MUON_SHARE = 0.75


def sweep(recipe: dict, optimizer: str, steps: int) -> tuple[float, float]:
    """Train at each learning rate, and return the best rate and the test loss of its run."""
    runs = {}
    for rate in LEARNING_RATES:
        settings = {"optimizer": optimizer, "steps": steps, "checkpoint_every": steps, "learning_rate": rate}
        runs[rate] = goldline.train(recipe | {"train": recipe["train"] | settings})
        print(
            f"{optimizer}, {steps} steps at {rate}: validation loss {runs[rate].record.validation_loss:.3f}", flush=True
        )
    best_rate = min(runs, key=lambda rate: runs[rate].record.validation_loss)
    scores = goldline.evaluate(runs[best_rate], prompts=1)
    print(f"{optimizer} at {best_rate}: test loss {scores['after']['loss']:.3f} on {scores['tokens']:,} tokens")
    return best_rate, scores["after"]["loss"]


def run_benchmark(text: Path, steps: int, store: str) -> bool:
    """Build the dataset, sweep both optimizers, and return whether Muon met the target."""
    recipe = {
        "name": "text",
        "kind": "text",
        "sources": [text / "books.jsonl", text / "sotu.jsonl"],
        "split": {"validation": 0.03, "test": 0.03},
        "tokenizer": {"train": 1024},
        "train": {"model": MODEL, "context": 128, "batch_size": 16},
        "store": store,
    }
    print(f"Tokens: {goldline.build(recipe, workers=1).manifest.tokens}", flush=True)
    adamw_rate, adamw_loss = sweep(recipe, "adamw", steps)
    muon_rate, muon_loss = sweep(recipe, "muon", round(MUON_SHARE * steps))
    return muon_loss <= adamw_loss and {adamw_rate, muon_rate} <= set(LEARNING_RATES[1:-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=TEXT)
    parser.add_argument("--steps", type=int, default=400)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as store:
        sys.exit(0 if run_benchmark(arguments.text, arguments.steps, store) else 1)


if __name__ == "__main__":
    main()
