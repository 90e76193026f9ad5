"""A Hub dataset's rows from the dataset viewer, for when its files can't be reached."""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from huggingface_hub import constants, get_token

from goldline.errors import InputError, TransientError, suggest
from goldline.progress import Progress
from goldline.schemas.manifest import fingerprint
from goldline.schemas.recipe import Address
from goldline.sources.fetch import http
from goldline.sources.readers.json_values import decode_at, encode

PAGE_ROWS = 100
_PASSING = (429, 500, 502, 503, 504)


def choose(key: str, given: str | None, known: Sequence[str], source: Address) -> str:
    """The config or split that the recipe names, or else the only one."""
    if given and given not in known:
        raise InputError(f'{source.path}: `{key}` is "{given}", which it doesn\'t have. {suggest(given, known)}')
    if not given and len(known) != 1:
        raise InputError(f"{source.path}: set `{key}` to one of: {', '.join(known)}.")
    return given or known[0]


@dataclass
class _Viewer:
    client: httpx.Client
    source: Address
    progress: Progress
    revision: str | None = None
    """The commit that its pages come from, if it says."""

    def get(self, endpoint: str, **parameters: str | int) -> Any:
        for pause in (*http.BACKOFF, None):
            try:
                response = self.client.get(endpoint, params=parameters)
                if response.headers.get("X-Error-Code") == "TooBigContentError":
                    raise InputError(
                        f"{self.source.path}: its rows are too large for the dataset viewer. Build again later."
                    )
                if response.status_code not in _PASSING:
                    return self._content(response)
                cause, asked = f"answers {response.status_code}", http.retry_after(response)
            except httpx.RequestError as error:
                cause, asked = f"can't be reached ({type(error).__name__})", 0.0
            if pause is None or asked > http.MOST_WAIT:
                break
            time.sleep(max(pause, asked))
        raise TransientError(f"{self.source.path}: the dataset viewer {cause}. Try again later.")

    def rows(self, total: int, **place: str) -> Iterator[str]:
        """Each as a line of JSON. One that the viewer cuts short becomes a line that is no record."""
        done, cut = 0, 0
        with self.progress.bar(self.source.path, total) as advance:
            while done < total:
                for entry in self._page(done, min(PAGE_ROWS, total - done), place):
                    # A large page is cut where a small one may not be.
                    whole = self._page(done, 1, place)[0] if entry["truncated_cells"] else entry
                    cells = whole["truncated_cells"]
                    yield json.dumps(f"the viewer truncated {', '.join(cells)}") if cells else encode(whole["row"])
                    done, cut = done + 1, cut + bool(cells)
                    advance()
        if cut:
            self.progress.log(f"{self.source.path}: the viewer truncated {cut:,} rows. They are dropped as invalid.")

    def _page(self, offset: int, length: int, place: dict[str, str]) -> Any:
        entries = self.get("rows", **place, offset=offset, length=length)["rows"][:length]
        if not entries or [entry["row_idx"] for entry in entries] != list(range(offset, offset + len(entries))):
            raise TransientError(f"{self.source.path}: the viewer did not send row {offset:,} on. Try again later.")
        return entries

    def _content(self, response: httpx.Response) -> Any:
        if response.status_code != 200:
            failure = TransientError if response.status_code >= 500 else InputError
            raise failure(
                f"{self.source.path}: the dataset viewer answers {response.status_code}: {response.text[:200]} "
                "Check the name, and set HF_TOKEN if the dataset is private or gated."
            )
        if response.url.path.endswith("/rows"):
            revision = response.headers.get("X-Revision")
            if self.revision and revision != self.revision:
                raise TransientError(f"{self.source.path}: the dataset changed while it was read. Try again.")
            self.revision = revision
        return decode_at(response.text.lstrip(), 0)[0]


def fetch(repository: str, source: Address, cache: Path, progress: Progress) -> tuple[str | None, dict[str, Path]]:
    """The commit if the viewer names it, and one file of JSON Lines under its name in the ledger."""
    url = os.environ.get("GOLDLINE_VIEWER_URL") or constants.ENDPOINT.replace("://", "://datasets-server.", 1)
    headers = {"Authorization": f"Bearer {token}"} if (token := get_token()) else {}
    with httpx.Client(base_url=url, headers=headers, timeout=60) as client:
        try:
            return _fetch(_Viewer(client, source, progress), repository, cache / "hub")
        except (KeyError, TypeError, json.JSONDecodeError) as error:
            raise TransientError(f"{source.path}: the viewer's reply can't be read ({error}). Try again.") from None


def _fetch(viewer: _Viewer, repository: str, cache: Path) -> tuple[str | None, dict[str, Path]]:
    source = viewer.source
    listed = viewer.get("splits", dataset=repository)
    known, unready = listed["splits"], [*listed.get("pending", []), *listed.get("failed", [])]
    configs = list(dict.fromkeys(one["config"] for one in (*known, *unready)))
    config = choose("config", source.config or ("default" if "default" in configs else None), configs, source)
    if all(one["config"] != config for one in known):
        raise TransientError(f"{source.path}: the dataset viewer has not got {config} ready. Try again later.")
    split = choose("from_split", source.from_split, [one["split"] for one in known if one["config"] == config], source)
    place = {"dataset": repository, "config": config, "split": split}
    first = viewer.get("rows", **place, offset=0, length=1)
    total = min(first["num_rows_total"], source.limit or first["num_rows_total"])
    if first.get("partial") and total != source.limit:
        raise InputError(
            f"{source.path}: the dataset viewer has only the first {total:,} rows. "
            f"Build again when the Hub's files can be reached, or accept these with `limit: {total}`."
        )
    path = cache / f"{fingerprint([place, viewer.revision, total])[:32]}.jsonl"
    if not (viewer.revision and path.is_file()):
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            with Path(folder, "rows").open("w", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(f"{line}\n" for line in viewer.rows(total, **place))
            Path(folder, "rows").replace(path)
    return viewer.revision, {f"{repository}/{config}/{split}": path}
