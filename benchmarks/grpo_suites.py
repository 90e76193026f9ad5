"""GRPO on the library example, with test suites in its reward and without.

    python -m benchmarks.grpo_suites [--seeds 1 2 3] [--steps N] [--sft-steps N]

Both runs of a seed start from the same `sft` training. All test answers are judged by the same suites, also those of
the run that trained without them.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import goldline
from goldline.loaders.prompts import prompt_table
from goldline.schemas.evaluations import MODEL_STAGES, Score
from goldline.schemas.train import EvaluateSettings
from goldline.store.runs import Run

RECIPE = Path(__file__).parent.parent / "examples" / "library" / "grpo.yaml"
MAX_NEW_TOKENS = 64


def score_run(run: Run, with_suites: goldline.Dataset) -> list[Score]:
    """Return the audited and the test-suite score before GRPO, and then the same after it."""
    evaluation = goldline.evaluate(run, max_new_tokens=MAX_NEW_TOKENS)
    folder = run.evaluation_folder(EvaluateSettings(max_new_tokens=MAX_NEW_TOKENS)).local
    golds = {row["row_id"]: row["gold"] for row in prompt_table(with_suites, "test").to_pylist()}
    reward = goldline.SqlReward(with_suites)
    scores = []
    for stage in MODEL_STAGES:
        answers = map(json.loads, (folder / stage / "answers.jsonl").read_text().splitlines())
        rewards = [
            reward.score(answer["reply"], answer["database"], golds[answer["row_id"]])
            for answer in answers
            if answer["correct"] is not None
        ]
        scores += [Score(**evaluation[stage]["audited"]), Score.from_counts(rewards.count(1), len(rewards))]
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, help="The steps of GRPO, if not the recipe's.")
    parser.add_argument("--sft-steps", type=int, help="The steps of sft before it, if not the recipe's.")
    arguments = parser.parse_args()
    steps = {"train.steps": arguments.steps, "train.sft_first.steps": arguments.sft_steps}
    overrides = {key: value for key, value in steps.items() if value is not None}

    scores = [f"{score} {stage}" for stage in MODEL_STAGES for score in ("audited", "test suite")]
    print("seed", "reward", *scores, "rewards per step", "CPU time", sep=" | ")
    with tempfile.TemporaryDirectory() as store:
        datasets = {on: goldline.build(RECIPE, store=store, overrides={"sql.test_suite": on}) for on in (False, True)}
        for seed in arguments.seeds:
            for has_suites, dataset in datasets.items():
                start = time.process_time()
                run_overrides = overrides | {"train.seed": seed, "sql.test_suite": has_suites}
                run = goldline.train(RECIPE, dataset=dataset, overrides=run_overrides)
                share = sum(step.objective["reward_seconds"] for step in run.metrics()) / run.record.seconds
                cells = [*score_run(run, datasets[True]), f"{share:.1%}", f"{time.process_time() - start:.0f} s"]
                print(seed, "with suites" if has_suites else "without suites", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
