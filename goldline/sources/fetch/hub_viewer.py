"""Download a Hub dataset's rows through the dataset viewer's API. This is the fallback when its files are down."""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from huggingface_hub import constants, get_token

from goldline.errors import InputError, TransientError, suggest
from goldline.locations.cache_entries import find_intact_files, record_files
from goldline.progress import Progress
from goldline.schemas.manifest import fingerprint
from goldline.schemas.recipe import Address
from goldline.sources.fetch import http
from goldline.sources.fetch.selection import ONE_RECORD_A_LINE_SUFFIX, format_names
from goldline.sources.readers.json_values import decode_json_at, encode_json

_MAX_PAGE_ROWS = 100
"""The most rows that the viewer returns for one request."""
_RETRYABLE_STATUSES = (429, 500, 502, 503, 504)


class HubFiles(NamedTuple):
    """The downloaded files of one split of a Hub dataset."""

    commit: str | None
    """The commit that the files come from. The dataset viewer may not report one."""
    files: dict[str, Path]
    """The local files, by their names in the ledger."""


class _ViewerSplit(NamedTuple):
    """The query parameters that identify a split in the viewer's API."""

    dataset: str
    config: str
    split: str


def resolve_choice(recipe_key: str, requested: str | None, available: Sequence[str], source: Address) -> str:
    """Return the config or split that the recipe requests, or else the only one. Raise if that is not possible."""
    if not requested:
        if len(available) != 1:
            raise InputError(f"{source.path}: set `{recipe_key}` to one of: {', '.join(available)}.")
        return available[0]
    if requested not in available:
        raise InputError(
            f'{source.path}: `{recipe_key}` is "{requested}", which the dataset doesn\'t have. '
            f"{suggest(requested, available)}"
        )
    return requested


def describe_unread_configs(source: Address, default: str, configs: Sequence[str]) -> str:
    """Return the warning for a dataset that has several subsets, of which the recipe names none."""
    others = format_names([config for config in configs if config != default])
    return f"{source.path}: only its default subset, {default}, was read, and not {others}. Choose one with `config`."


def fetch_from_viewer(repository: str, source: Address, cache: Path, progress: Progress) -> HubFiles:
    """Download the split that `source` names, page by page, into one JSON Lines file in the cache."""
    base_url = os.environ.get("GOLDLINE_VIEWER_URL") or constants.ENDPOINT.replace("://", "://datasets-server.", 1)
    token = get_token()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with httpx.Client(base_url=base_url, headers=headers, timeout=60) as client:
        try:
            return _download_split(_ViewerClient(client, source, progress), repository, cache / "hub")
        except (KeyError, TypeError, json.JSONDecodeError) as error:
            raise TransientError(f"{source.path}: the viewer's reply can't be read ({error}). Try again.") from None


@dataclass
class _ViewerClient:
    """A client for the dataset viewer's API that retries, and checks that all pages come from the same commit."""

    client: httpx.Client
    source: Address
    progress: Progress
    commit: str | None = None
    """The commit that the pages so far came from, if the viewer reports it."""

    def find_split(self, repository: str) -> _ViewerSplit:
        """Return the config and split that the recipe asks for, after checking that the viewer has them."""
        source = self.source
        listing = self._get("splits", dataset=repository)
        ready = listing["splits"]
        not_ready = [*listing.get("pending", []), *listing.get("failed", [])]
        configs = list(dict.fromkeys(item["config"] for item in (*ready, *not_ready)))
        default_config = "default" if "default" in configs else None
        config = resolve_choice("config", source.config or default_config, configs, source)
        if not source.config and len(configs) > 1:
            self.progress.warn(describe_unread_configs(source, config, configs))
        splits = [item["split"] for item in ready if item["config"] == config]
        if not splits:
            raise TransientError(f"{source.path}: the dataset viewer has not prepared {config} yet. Try again later.")
        return _ViewerSplit(repository, config, resolve_choice("from_split", source.from_split, splits, source))

    def count_rows(self, split: _ViewerSplit) -> int:
        """Return how many rows to download. Raise if the viewer has only a part of the rows that are wanted."""
        source = self.source
        page = self._get("rows", **split._asdict(), offset=0, length=1)
        row_count: int = page["num_rows_total"]
        if source.limit:
            row_count = min(row_count, source.limit)
        if page.get("partial") and row_count != source.limit:
            raise InputError(
                f"{source.path}: the dataset viewer has only the first {row_count:,} rows. "
                f"Build again when the Hub's files can be reached, or accept these with `limit: {row_count}`."
            )
        return row_count

    def iter_json_lines(self, split: _ViewerSplit, row_count: int) -> Iterator[str]:
        """Yield each row as JSON. A row that the viewer truncates becomes a JSON string, which is an invalid record."""
        position = truncated_count = 0
        with self.progress.bar(self.source.path, row_count) as advance:
            while position < row_count:
                for item in self._get_page(split, position, min(_MAX_PAGE_ROWS, row_count - position)):
                    if item["truncated_cells"]:  # The viewer truncates large pages, so the row may fit on its own.
                        item = self._get_page(split, position, 1)[0]
                    if item["truncated_cells"]:
                        truncated_count += 1
                        yield json.dumps(f"the viewer truncated {', '.join(item['truncated_cells'])}")
                    else:
                        yield encode_json(item["row"])
                    position += 1
                    advance()
        if truncated_count:
            self.progress.log(
                f"{self.source.path}: the viewer truncated {truncated_count:,} rows. They are dropped as invalid."
            )

    def _get_page(self, split: _ViewerSplit, offset: int, length: int) -> Any:
        """Return between one and `length` consecutive rows, starting at `offset`."""
        items = self._get("rows", **split._asdict(), offset=offset, length=length)["rows"][:length]
        if not items or [item["row_idx"] for item in items] != list(range(offset, offset + len(items))):
            raise TransientError(
                f"{self.source.path}: the viewer did not send the rows from {offset:,} on. Try again later."
            )
        return items

    def _get(self, endpoint: str, **parameters: str | int) -> Any:
        """Request an endpoint, with retries, and return the decoded JSON."""
        for delay in (*http.RETRY_DELAYS, None):
            try:
                response = self.client.get(endpoint, params=parameters)
                if response.headers.get("X-Error-Code") == "TooBigContentError":
                    raise InputError(
                        f"{self.source.path}: its rows are too large for the dataset viewer. Build again later."
                    )
                if response.status_code not in _RETRYABLE_STATUSES:
                    return self._parse_response(response)
                failure, retry_after = f"answers {response.status_code}", http.parse_retry_after(response)
            except httpx.RequestError as error:
                failure, retry_after = f"can't be reached ({type(error).__name__})", 0.0
            if delay is None or retry_after > http.MAX_RETRY_AFTER_SECONDS:
                break
            time.sleep(max(delay, retry_after))
        raise TransientError(f"{self.source.path}: the dataset viewer {failure}. Try again later.")

    def _parse_response(self, response: httpx.Response) -> Any:
        if response.status_code != 200:
            error_type = TransientError if response.status_code >= 500 else InputError
            raise error_type(
                f"{self.source.path}: the dataset viewer answers {response.status_code}: {response.text[:200]} "
                "Check the name, and set HF_TOKEN if the dataset is private or gated."
            )
        if response.url.path.endswith("/rows"):
            commit = response.headers.get("X-Revision")
            if self.commit and commit != self.commit:
                raise TransientError(f"{self.source.path}: the dataset changed while it was read. Try again.")
            self.commit = commit
        value, _ = decode_json_at(response.text.lstrip(), 0)
        return value


def _download_split(viewer: _ViewerClient, repository: str, folder: Path) -> HubFiles:
    split = viewer.find_split(repository)
    row_count = viewer.count_rows(split)
    folder /= fingerprint([split._asdict(), viewer.commit, row_count])[:32]
    path, index_path = folder / f"rows{ONE_RECORD_A_LINE_SUFFIX}", folder / "index.json"
    files = {f"{repository}/{split.config}/{split.split}": path}
    # Without a commit, there is no way to tell whether a cached file is current.
    if not (viewer.commit and find_intact_files(index_path)):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as temporary_folder:
            temporary = Path(temporary_folder, "rows")
            with temporary.open("w", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(f"{line}\n" for line in viewer.iter_json_lines(split, row_count))
            temporary.replace(path)
        record_files(index_path, files)
    return HubFiles(viewer.commit, files)
