"""The pipelines that the text benchmarks compare Goldline with. They run in a separate virtual environment.

    PEERS_PYTHON benchmarks/peers.py PEER INPUT_FOLDER OUTPUT_FOLDER

Each peer tokenizes every JSON Lines file in the input folder with GPT-2's tokenizer, on all cores, and writes the ids.
The libraries are imported inside the functions, so that each peer's time includes only its own imports.
"""

import os
import sys
from pathlib import Path

TOKENIZER = "openai-community/gpt2"
END_TOKEN = "<|endoftext|>"
BATCH_BYTES = 16 << 20
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run_pipeline(steps: list[object], logs: Path, tasks: int = CORES) -> None:
    """Run a datatrove pipeline on this machine, with at most one worker for each core."""
    from datatrove.executor import LocalPipelineExecutor

    LocalPipelineExecutor(steps, tasks=tasks, workers=min(tasks, CORES), logging_dir=str(logs)).run()


def datatrove(source: Path, output: Path, *filters: object) -> None:
    """Read, filter and tokenize the documents with datatrove."""
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    # datatrove's default batch is 10,000 documents. With long documents that takes over 12 GB in each worker, and
    # if one worker is killed for running out of memory, the others wait forever.
    with min(source.iterdir()).open("rb") as file:
        batch_size = min(len(file.readlines(BATCH_BYTES)), 10_000)
    tokenize = DocumentTokenizer(
        str(output / "tokens"),
        tokenizer_name_or_path=TOKENIZER,
        eos_token=END_TOKEN,
        shuffle_documents=False,
        batch_size=batch_size,
    )
    _run_pipeline([JsonlReader(str(source)), *filters, tokenize], output / "logs")


def datatrove_minhash(source: Path, output: Path) -> None:
    """Find near duplicates with datatrove's MinHash stages, and tokenize the remaining documents."""
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import JsonlReader

    signatures, buckets, removed = (str(output / name) for name in ("signatures", "buckets", "removed"))
    _run_pipeline([JsonlReader(str(source)), minhash.MinhashDedupSignature(signatures)], output / "logs-1")
    _run_pipeline(
        [minhash.MinhashDedupBuckets(signatures, buckets)], output / "logs-2", minhash.MinhashConfig().num_buckets
    )
    _run_pipeline([minhash.MinhashDedupCluster(buckets, removed)], output / "logs-3", 1)
    datatrove(source, output, minhash.MinhashDedupFilter(removed))


def datasets_map(source: Path, output: Path) -> None:
    """Load the documents with Hugging Face `datasets`, and tokenize them with a batched `map`."""
    import datasets
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(TOKENIZER)
    end_id = tokenizer.token_to_id(END_TOKEN)

    def encode(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        return {"input_ids": [[*encoding.ids, end_id] for encoding in tokenizer.encode_batch_fast(batch["text"])]}

    files = sorted(map(str, source.iterdir()))
    rows = datasets.load_dataset("json", data_files=files, split="train", cache_dir=str(output), num_proc=CORES)
    rows.map(encode, batched=True, remove_columns=rows.column_names, num_proc=CORES)


def gigatoken_loop(source: Path, output: Path) -> None:
    """Tokenize the files with gigatoken and do nothing else, which gives a lower bound for a build's time."""
    import gigatoken
    import numpy as np
    from tokenizers import Tokenizer

    tokenizer = gigatoken.Tokenizer(Tokenizer.from_pretrained(TOKENIZER))
    output.mkdir(parents=True)
    for path in sorted(source.iterdir()):
        ids = tokenizer.encode_files(gigatoken.JsonlFileSource([path]))
        np.asarray(ids.layout.content.data).astype(np.uint16).tofile(output / f"{path.stem}.bin")


if __name__ == "__main__":
    peers = {peer.__name__: peer for peer in (datatrove, datatrove_minhash, datasets_map, gigatoken_loop)}
    peer_name, input_folder, output_folder = sys.argv[1:]
    peers[peer_name](Path(input_folder), Path(output_folder))
