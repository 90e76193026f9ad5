"""The dry run against measurements on fake tensors: does an 8B model fit, and is the estimate within 15%?

    python -m benchmarks.memory [--only WORD]

Each case builds a dataset whose rows nearly fill the context, asks the dry run about an H100, and then measures the
same recipe with the micro-batch and the strategy that training would choose. It needs no weights and no GPU. It exits
with 1 if a case doesn't fit or an estimate is further off.
"""

import argparse
import json
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import goldline
from benchmarks.fake_tensors import measure_evaluation, measure_training
from goldline.commands.dry_run import dry_run
from goldline.config.load import load_recipe
from goldline.store.dataset import Dataset
from goldline.tasks.train import plan_training
from goldline.training.memory.gpus import GIB, Gpu, parse_gpu

TOLERANCE = 0.15


def describe_model(model_type: str, layers: int, hidden: int, mlp: int, heads: int, vocab: int, **fields: Any) -> dict:
    sizes = {"num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": mlp, "num_attention_heads": heads}
    return {"model_type": model_type, "vocab_size": vocab, "max_position_embeddings": 8192, **sizes, **fields}


MODELS = {
    "Llama 3 8B": describe_model("llama", 32, 4096, 14336, 32, 128256, num_key_value_heads=8),
    "Qwen3 1.7B": describe_model(
        "qwen3", 28, 2048, 6144, 16, 151936, num_key_value_heads=8, head_dim=128, tie_word_embeddings=True
    ),
    "Llama 4M": describe_model("llama", 4, 256, 768, 4, 2048, tie_word_embeddings=True),
    "OLMoE 7B": describe_model("olmoe", 16, 2048, 1024, 16, 50304, num_experts=64, num_experts_per_tok=8),
    "BERT large": describe_model("bert", 24, 1024, 4096, 16, 30522, attention_probs_dropout_prob=0.0),
}


@dataclass(frozen=True)
class Case:
    """A recipe to measure. `rows` names one of the kinds of record that `make_record` writes."""

    name: str
    model: str
    rows: str
    gpu_count: int
    train: dict[str, Any]
    evaluates: bool = False
    context: int = 2048


RECOMPUTE = {"activation_checkpointing": True}
CASES = [
    Case("full pretrain", "Llama 3 8B", "text", 8, {"batch_size": 48}, evaluates=True),
    Case("full sft", "Llama 3 8B", "chat", 8, {"batch_size": 48}, evaluates=True),
    Case("full sft, checkpointing, Muon", "Llama 3 8B", "chat", 8, {"batch_size": 64, "optimizer": "muon"} | RECOMPUTE),
    Case("LoRA sft", "Llama 3 8B", "sql", 1, {"batch_size": 6, "lora": {}}, evaluates=True),
    Case("LoRA sft, checkpointing", "Llama 3 8B", "chat", 1, {"lora": {}} | RECOMPUTE),
    Case("full dpo", "Llama 3 8B", "pairs", 8, {"objective": "dpo", "batch_size": 16}, evaluates=True),
    Case("full grpo with KL", "Llama 3 8B", "sql", 8, {"objective": "grpo", "grpo": {"kl": 0.04}} | RECOMPUTE),
    Case("LoRA sdpo", "Llama 3 8B", "recoveries", 1, {"objective": "sdpo", "batch_size": 2, "lora": {}}, True),
    Case("full sft", "Qwen3 1.7B", "chat", 1, {"batch_size": 12}),
    Case("full pretrain", "OLMoE 7B", "text", 8, {"batch_size": 32}),
    Case("full pretrain, DDP", "Llama 4M", "text", 2, {"batch_size": 4, "micro_batch_tokens": 64}, context=64),
    Case("decide", "BERT large", "decisions", 1, {"batch_size": 32}, evaluates=True, context=512),
]


def make_record(rows: str, context: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return a record of nearly `context` tokens, with one token for each byte. About half of a chat is its reply."""

    def write(length: int) -> str:
        return " ".join("".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 7)) for _ in range(length // 8))

    half = context // 2 - 24
    if rows == "text":
        return {"text": write(context)}
    if rows == "sql":
        query = f"SELECT count(*) + {rng.integers(10**8, 10**9)} FROM t"
        return {"question": write(context - 256), "db_id": "db", "query": query}
    if rows == "pairs":
        return {"prompt": write(half), "chosen": write(half), "rejected": write(half)}
    if rows == "decisions":
        questions = {"good": {"type": "noul", "instructions": "Good?"}}
        return {"state": write(context - 48), "questions": questions, "gold": {"good": bool(rng.integers(2))}}
    if rows == "recoveries":
        reply = {"role": "assistant", "content": write(half), "tool_error": "failed"}
        return {"messages": [{"role": "user", "content": write(max(half - 128, 8))}, reply]}
    return {"prompt": write(half), "completion": write(half)}


def build_dataset(folder: Path, rows: str, context: int) -> tuple[dict[str, Any], Dataset]:
    """Build a dataset of 192 train and 16 test rows, and return its recipe too."""
    name, rng = f"{rows}-{context}", np.random.default_rng(0)
    kind = rows if rows in ("text", "sql", "decisions") else "traces"
    recipe: dict[str, Any] = {"name": name, "kind": kind, "sources": [], "store": str(folder / "store")}
    for split, count in {"train": 192, "validation": 2, "test": 16}.items():
        path = folder / f"{name}-{split}.jsonl"
        path.write_text("".join(json.dumps(make_record(rows, context, rng)) + "\n" for _ in range(count)))
        recipe["sources"].append({"path": str(path), "split": split})
    if kind == "sql":
        with closing(sqlite3.connect(folder / "db.sqlite")) as connection:
            connection.executescript("CREATE TABLE IF NOT EXISTS t AS SELECT 1 AS n")
        recipe["sql"] = {"databases": str(folder), "test_suite": False}
    return recipe, goldline.build(recipe | {"tokenizer": {"train": 260, "context": context}}, workers=1)


def compare(case: Case, config: dict[str, Any], gpu: Gpu, folder: Path) -> Iterator[tuple[str, int, int, int | None]]:
    """Yield each phase's name, its measured bytes, its estimated bytes and its micro-batch limit."""
    recipe, dataset = build_dataset(folder, case.rows, case.context)
    (folder / "model").mkdir(exist_ok=True)
    (folder / "model" / "config.json").write_text(json.dumps(config))
    loaded = load_recipe(recipe | {"train": {"model": str(folder / "model"), **case.train}})
    phases = {phase.name: phase for phase in dry_run(loaded, gpu, case.gpu_count).phases}

    plan, training = plan_training(loaded), phases["training"]
    settings = replace(
        plan.settings, micro_batch_tokens=training.micro_batch_tokens, distributed=training.distributed or "auto"
    )
    measured = measure_training(dataset, settings, case.gpu_count)
    if case.evaluates and plan.evaluation:
        measured["evaluation"] = measure_evaluation(dataset, plan.settings, plan.evaluation, gpu.memory_bytes)
    for name, size in measured.items():
        yield name, size, phases[name].memory.total, phases[name].micro_batch_tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="WORD", help="Run the cases whose name or model has this word.")
    word, gpu, passed = parser.parse_args().only, parse_gpu("H100"), True
    print("| model | recipe | GPUs | phase | micro-batch | measured, GiB | dry run, GiB | error |")
    print("|---|---|--:|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for case in (case for case in CASES if word in f"{case.model} {case.name}"):
            for phase, measured, estimated, tokens in compare(case, MODELS[case.model], gpu, Path(folder)):
                error = estimated / measured - 1
                passed &= abs(error) <= TOLERANCE and measured <= gpu.memory_bytes
                count = 1 if phase == "evaluation" else case.gpu_count
                cells = [case.model, case.name, count, phase, f"{tokens:,}" if phase == "training" else ""]
                cells += [f"{measured / GIB:#.3g}", f"{estimated / GIB:#.3g}", f"{error:+.0%}"]
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
