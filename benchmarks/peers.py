"""What the text benchmarks compare with. Run by the peers' own Python: PEER INPUT_FOLDER OUTPUT_FOLDER.

Each tokenizes every JSON Lines file of the folder with GPT-2's tokenizer, on all cores, and writes the ids.
"""

import os
import sys
from pathlib import Path

TOKENIZER, END = "openai-community/gpt2", "<|endoftext|>"
BATCH_BYTES = 16 << 20
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run(steps: list[object], logs: Path, tasks: int = CORES) -> None:
    from datatrove.executor import LocalPipelineExecutor

    LocalPipelineExecutor(steps, tasks=tasks, workers=min(tasks, CORES), logging_dir=str(logs)).run()


def datatrove(source: Path, out: Path, *filters: object) -> None:
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    # Its default batch is 10,000 documents. Of long ones that takes over 12 GB in each worker, and if one is
    # killed for it, the others wait for ever.
    with min(source.iterdir()).open("rb") as file:
        batch = min(len(file.readlines(BATCH_BYTES)), 10_000)
    tokenize = DocumentTokenizer(
        str(out / "tokens"), tokenizer_name_or_path=TOKENIZER, eos_token=END, shuffle_documents=False, batch_size=batch
    )
    _run([JsonlReader(str(source)), *filters, tokenize], out / "logs")


def datatrove_minhash(source: Path, out: Path) -> None:
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import JsonlReader

    signatures, buckets, removed = (str(out / name) for name in ("signatures", "buckets", "removed"))
    _run([JsonlReader(str(source)), minhash.MinhashDedupSignature(signatures)], out / "logs-1")
    _run([minhash.MinhashDedupBuckets(signatures, buckets)], out / "logs-2", minhash.MinhashConfig().num_buckets)
    _run([minhash.MinhashDedupCluster(buckets, removed)], out / "logs-3", 1)
    datatrove(source, out, minhash.MinhashDedupFilter(removed))


def datasets_map(source: Path, out: Path) -> None:
    import datasets
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(TOKENIZER)
    end = tokenizer.token_to_id(END)

    def encode(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        return {"input_ids": [[*one.ids, end] for one in tokenizer.encode_batch_fast(batch["text"])]}

    files = sorted(map(str, source.iterdir()))
    rows = datasets.load_dataset("json", data_files=files, split="train", cache_dir=str(out), num_proc=CORES)
    rows.map(encode, batched=True, remove_columns=rows.column_names, num_proc=CORES)


def gigatoken_loop(source: Path, out: Path) -> None:
    import gigatoken
    import numpy as np
    from tokenizers import Tokenizer

    tokenizer = gigatoken.Tokenizer(Tokenizer.from_pretrained(TOKENIZER))
    out.mkdir(parents=True)
    for path in sorted(source.iterdir()):
        ids = tokenizer.encode_files(gigatoken.JsonlFileSource([path]))
        np.asarray(ids.layout.content.data).astype(np.uint16).tofile(out / f"{path.stem}.bin")


if __name__ == "__main__":
    peers = {peer.__name__: peer for peer in (datatrove, datatrove_minhash, datasets_map, gigatoken_loop)}
    peers[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
