"""Time a build of chats against TRL's own preparation of them, as whole processes on the same cores.

    python -m benchmarks.chats [--chats 50000] [--rounds 3] [--template qwen3_training]

Both start from one JSON Lines file with empty caches, and end with token ids and a loss mask on the assistant's turns.
Goldline's time also covers validation, the splits, the search for leaks and duplicates, and publishing. TRL's is that
of creating an `SFTTrainer` for a model of one tiny layer, with one process for each core.
"""

import argparse
import json
import resource
import shutil
import statistics
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.processes import GOLDLINE, Command, measure
from goldline.cores import available_cores
from goldline.tokenizing.pretrained import load_pretrained

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 4096

BUILD = """
import sys, goldline
print(sum(goldline.build(sys.argv[1]).manifest.tokens[split] for split in ("train", "validation", "test")))
"""
PREPARE_WITH_TRL = """
import sys
import datasets, pyarrow.compute as pc, transformers, trl
folder, cores, context = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
datasets.disable_progress_bars()
tokenizer = transformers.AutoTokenizer.from_pretrained(f"{folder}/tokenizer")
config = transformers.LlamaConfig(
    vocab_size=len(tokenizer), hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
)
chats = datasets.load_dataset("json", data_files=f"{folder}/chats.jsonl", split="train", cache_dir=f"{folder}/out")
settings = trl.SFTConfig(
    f"{folder}/out", use_cpu=True, report_to=[], max_length=context, dataset_num_proc=cores, assistant_only_loss=True
)
model = transformers.LlamaForCausalLM(config)
trainer = trl.SFTTrainer(model, settings, train_dataset=chats, processing_class=tokenizer)
print(pc.sum(pc.list_value_length(trainer.train_dataset.data["input_ids"])))
"""


def write_inputs(folder: Path, chat_count: int, template_name: str) -> None:
    """Write the tokenizer, with one of TRL's templates, the chats and a recipe."""
    trl = find_spec("trl")
    if trl is None or trl.origin is None:
        raise SystemExit("This benchmark needs TRL. Install the project with its development dependencies.")
    template = (Path(trl.origin).with_name("chat_templates") / f"{template_name}.jinja").read_text()
    vocabulary = load_pretrained(MODEL, None, template)
    (folder / "tokenizer").mkdir()
    for name, text in vocabulary.files.items():
        (folder / "tokenizer" / name).write_text(text)

    tokens = sorted(vocabulary.tokenizer().get_vocab().items(), key=lambda item: item[1])
    words = [token[1:] for token, _ in tokens if token[0] == "Ġ" and token[1:].isascii() and token[1:].isalpha()]
    write_chats(folder / "chats.jsonl", chat_count, words)
    tokenizer = {"name": "tokenizer", "context": CONTEXT}
    recipe = {"name": "chats", "kind": "chat", "sources": "chats.jsonl", "store": "out", "tokenizer": tokenizer}
    (folder / "recipe.yaml").write_text(json.dumps(recipe))


def write_chats(path: Path, count: int, words: list[str]) -> None:
    """Write chats of one to three exchanges, a fifth of them with a system turn. Word frequencies follow Zipf's law."""
    rng = np.random.default_rng(0)
    choices = np.array([*words[:8], ",", ".\n\n", *words[8:]], object)
    cumulative = np.cumsum(1 / np.arange(3, len(choices) + 3))

    def write_turn(role: str, mean_words: int) -> dict[str, str]:
        draws = rng.random(5 + rng.integers(2 * mean_words - 10)) * cumulative[-1]
        return {"role": role, "content": " ".join(choices[np.searchsorted(cumulative, draws)]).strip() + "."}

    with path.open("w") as file:
        for _ in range(count):
            messages = [write_turn("system", 20)] if rng.random() < 0.2 else []
            for _ in range(rng.integers(1, 4)):
                messages += [write_turn("user", 40), write_turn("assistant", 150)]
            file.write(json.dumps({"messages": messages}) + "\n")


def count_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chats", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--template", default="smollm2_training", help="One of TRL's, with generation markers.")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder, cores = Path(temporary), available_cores()
        write_inputs(folder, arguments.chats, arguments.template)
        commands: dict[str, Command] = {
            "TRL": [sys.executable, "-c", PREPARE_WITH_TRL, folder, str(cores), str(CONTEXT)],
            "goldline.build": [sys.executable, "-c", BUILD, folder / "recipe.yaml"],
            "goldline build, with Prefect": [*GOLDLINE, "build", folder / "recipe.yaml"],
        }
        times: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
        outputs = {}
        for _ in range(arguments.rounds):
            for name, command in commands.items():
                shutil.rmtree(folder / "out", ignore_errors=True)
                cpu_before = count_child_cpu_seconds()
                result = measure(command)
                times[name].append((result.seconds, count_child_cpu_seconds() - cpu_before))
                outputs[name] = result.output

    token_counts = {name: int(outputs[name].split()[-1]) for name in ("TRL", "goldline.build")}
    print(f"{arguments.chats:,} chats, {arguments.template}, {cores} cores. Tokens: {token_counts}")
    medians = {name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in times.items()}
    trl_seconds, trl_cpu_seconds = medians["TRL"]
    for name, (seconds, cpu_seconds) in medians.items():
        ratios = f"{trl_seconds / seconds:.1f}x TRL's speed, {trl_cpu_seconds / cpu_seconds:.1f}x by CPU time"
        print(f"{name:<30}{seconds:7.1f} s{cpu_seconds:7.1f} CPU s   {ratios}")


if __name__ == "__main__":
    main()
