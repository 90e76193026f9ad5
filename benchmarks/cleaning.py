"""Compare the cleaning steps with datatrove's filters, and the extracted text with its library's own.

    python -m benchmarks.cleaning PEERS_PYTHON WEB_FOLDER [--parts agreement extraction speed memory]

WEB_FOLDER holds `c4_demo.jsonl`, some WARC files, and the article extraction benchmark's `html/` and
`html_bodies.json`. CORPUS_BYTES sets the size of the corpus for `memory`, which is 1 GB by default.
"""

import argparse
import gzip
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import goldline
from benchmarks.peers import TOKENIZER
from benchmarks.processes import GOLDLINE, measure
from goldline.engine.executor import Executor
from goldline.progress import SILENT
from goldline.sources.readers.documents import read_documents
from goldline.sources.readers.options import ReadOptions
from goldline.sources.readers.records import read_records
from goldline.tasks.clean.stage import clean
from goldline.tasks.context import open_build
from goldline.tasks.download import download
from goldline.tasks.plan import make_plan
from goldline.tasks.validate.stage import validate

CORPUS_BYTES = int(os.environ.get("CORPUS_BYTES", 10**9))
SPEED_BYTES = 10**7
FILTERS = ("language", "gopher", "c4", "fineweb")
USUAL_FILTERS = ("language", "gopher", "fineweb")


def read_pages(web: Path, extractor: str) -> dict[str, str]:
    """Return the text that Goldline extracts from each HTML file, by the file's name without its extensions."""
    contents = {path.name: path.read_bytes() for path in sorted((web / "html").iterdir())}
    rows = read_documents(contents, ReadOptions(extractor=extractor)).table.to_pylist()
    return {row["id"].partition(".")[0]: row["text"] for row in rows}


def read_web_texts(web: Path) -> list[str]:
    """Return the C4 documents, and the text of every page."""
    paths = [web / "c4_demo.jsonl", *sorted(web.glob("*.warc*"))]
    texts = [text for path in paths for batch in read_records(path) for text in batch.table["text"].to_pylist()]
    return list(filter(None, [*texts, *read_pages(web, "resiliparse").values()]))


def generate_documents(texts: Sequence[str], size: int) -> Iterator[str]:
    """Yield distinct documents that are like the texts: each is one of them, with a fifth of its words replaced."""
    rng = random.Random(0)
    templates = [text.split(" ") for text in texts]
    while size > 0:
        words = list(rng.choice(templates))
        positions = rng.sample(range(len(words)), len(words) // 5)
        for position, word in zip(positions, rng.choices(words, k=len(positions)), strict=True):
            words[position] = word
        size -= len((document := " ".join(words)).encode())
        yield document


def write_documents(path: Path, texts: Iterable[str]) -> Path:
    with path.open("w") as file:
        for number, text in enumerate(texts):
            print(json.dumps({"id": f"d{number}", "text": text}, ensure_ascii=False), file=file)
    return path


def make_recipe(source: Path, names: Sequence[str]) -> dict[str, object]:
    steps = [{"language": "en"} if name == "language" else {"quality": name} for name in names]
    store = str(source.with_name("store"))
    return {"name": "web", "kind": "text", "sources": str(source), "clean": steps, "store": store} | {
        "tokenizer": {"name": TOKENIZER}
    }


def run_peer(peers_python: str, source: Path, names: Sequence[str]) -> tuple[float, dict[str, str | None]]:
    """Return the CPU seconds of datatrove's filters, and why they drop each document."""
    command = [peers_python, "-P", str(Path(__file__).with_name("cleaning_peer.py")), str(source), *names]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return result["seconds"], result["reasons"]


def compare_decisions(peers_python: str, source: Path) -> None:
    """Print how often each filter, and the usual ones together, keep or drop a document as datatrove's do."""
    for names in [*([name] for name in FILTERS), USUAL_FILTERS]:
        _, theirs = run_peer(peers_python, source, names)
        ledger = goldline.build(make_recipe(source, names), workers=1).ledger().to_pylist()
        differences, spared = [], 0
        for line in ledger:
            is_dropped = line["stage"] == "clean" and line["reason"] is not None
            if theirs[line["row_id"]] and "not-english" in (line["detail"] or ""):
                spared += 1
            elif is_dropped != bool(theirs[line["row_id"]]):
                differences.append(
                    f"  {line['row_id']}: datatrove: {theirs[line['row_id']]}; Goldline: {line['detail']}"
                )
        dropped = sum(map(bool, theirs.values()))
        print(
            f"{', '.join(names)}: {1 - (len(differences) + spared) / len(ledger):.1%} of {len(ledger)} agree. "
            f"datatrove drops {dropped}, of which Goldline keeps {spared} as not English. The other differences are:"
        )
        print(*differences, sep="\n")


def score_extraction(extracted: dict[str, str], articles: dict[str, str]) -> float:
    """Return the F1 of the mean precision and the mean recall of each page's runs of four words."""

    def count_runs(text: str) -> Counter[tuple[str, ...]]:
        words = re.findall(r"\w+", text)
        return Counter(tuple(words[start : start + 4]) for start in range(max(len(words) - 3, 1)))

    pairs = [(count_runs(extracted[name]), count_runs(articles[name])) for name in extracted]
    precision = statistics.mean((found & true).total() / found.total() for found, true in pairs)
    recall = statistics.mean((found & true).total() / true.total() for found, true in pairs)
    return statistics.harmonic_mean([precision, recall])


def compare_extraction(web: Path) -> None:
    """Print the F1 and the speed of each extractor in Goldline, and its F1 when it is called directly."""
    from resiliparse.extract.html2text import extract_plain_text
    from trafilatura import extract

    articles = {name: page["articleBody"] for name, page in json.loads((web / "html_bodies.json").read_bytes()).items()}
    pages = {path.name.partition(".")[0]: gzip.decompress(path.read_bytes()).decode() for path in web.glob("html/*")}
    direct = {
        "resiliparse": {name: extract_plain_text(html, main_content=True) for name, html in pages.items()},
        "trafilatura": {name: extract(html, include_comments=False) or "" for name, html in pages.items()},
    }
    for extractor, texts in direct.items():
        start = time.process_time()
        ours = read_pages(web, extractor)
        speed = f"{len(ours) / (time.process_time() - start):.0f} pages a second"
        scores = f"F1 {score_extraction(ours, articles):.3f}, and {score_extraction(texts, articles):.3f} by itself"
        print(f"{extractor}: {scores}; {speed}")


def time_clean_stage(source: Path) -> float:
    """Return the CPU seconds of the clean stage in this process, including the writing of its ledger marks."""
    plan = make_plan(make_recipe(source, USUAL_FILTERS), workers=1)
    with open_build(plan, Executor(plan.cache), SILENT) as context:
        rows = validate(download(plan, SILENT), context)
        start = time.process_time()
        clean(rows, context)
        return time.process_time() - start


def compare_speed(peers_python: str, texts: Sequence[str], folder: Path) -> None:
    time_clean_stage(write_documents(folder / "warm-up.jsonl", texts[:20]))
    source = write_documents(folder / "speed.jsonl", generate_documents(texts, SPEED_BYTES))
    ours, (theirs, _) = time_clean_stage(source), run_peer(peers_python, source, USUAL_FILTERS)
    speeds = f"Goldline {SPEED_BYTES / 1e6 / ours:.1f} MB/s, datatrove {SPEED_BYTES / 1e6 / theirs:.2f} MB/s"
    print(f"{', '.join(USUAL_FILTERS)} on one core: {speeds}; {theirs / ours:.1f} times as fast")


def measure_whole_build(texts: Sequence[str], folder: Path) -> None:
    """Print the time and peak memory of a whole build with the usual filters."""
    source = write_documents(folder / "large.jsonl", generate_documents(texts, CORPUS_BYTES))
    (folder / "recipe.yaml").write_text(json.dumps(make_recipe(source, USUAL_FILTERS)))
    build = measure([*GOLDLINE, "build", folder / "recipe.yaml", "--json"])
    reasons = json.loads(build.output)["reasons"]
    print(f"{CORPUS_BYTES / 1e9:g} GB: {build.seconds:.0f} s; peak {build.bytes / 1e9:.2f} GB; dropped {reasons}")


def main() -> None:
    parts = ["agreement", "extraction", "speed", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_python")
    parser.add_argument("web", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    texts = read_web_texts(arguments.web)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "agreement" in arguments.parts:
            compare_decisions(arguments.peers_python, write_documents(folder / "real.jsonl", texts))
        if "extraction" in arguments.parts:
            compare_extraction(arguments.web)
        if "speed" in arguments.parts:
            compare_speed(arguments.peers_python, texts, folder)
        if "memory" in arguments.parts:
            measure_whole_build(texts, folder)


if __name__ == "__main__":
    main()
