"""Describe where a build's data came from: each source's address, licence and citation, and its files' checksums."""

import hashlib
from collections.abc import Sequence
from pathlib import Path, PurePath
from urllib.parse import urlsplit, urlunsplit

from goldline.engine.cache import LocalCache
from goldline.errors import InputError
from goldline.files import sha256_of
from goldline.schemas.provenance import FileChecksum, SourceProvenance
from goldline.schemas.recipe import Source
from goldline.sources.chunks.chunk import DocumentBatch
from goldline.sources.fetch.locate import is_remote
from goldline.tasks.plan import Plan
from goldline.tasks.results import InputFile


def describe_sources(files: Sequence[InputFile], plan: Plan) -> list[SourceProvenance]:
    """Return the provenance of each of the recipe's sources, given the files that were read from all of them."""
    described = []
    for number, source in enumerate(plan.recipe.sources):
        own_files = [file for file in files if file.source_number == number]
        revision = next((file.revision for file in own_files), None)
        checksums = [checksum_file(file, plan.cache) for file in own_files]
        described.append(SourceProvenance(public_address(source), revision, source.license, source.citation, checksums))
    return described


def public_address(source: Source) -> str:
    """Return a source's address without secrets, and without folders that say where on a machine the project is."""
    if source.name:
        return f"{source.name} (in memory)"
    if is_remote(source.path):
        url = urlsplit(source.path)
        host = url.netloc.rpartition("@")[2]
        if url.scheme in ("http", "https"):
            return urlunsplit((url.scheme, host, url.path, "", ""))
        # In any other address a question mark is a wildcard, and doesn't start a query string.
        return source.path.replace(url.netloc, host, 1)
    path = PurePath(source.path)
    return path.name if path.is_absolute() or source.path.startswith("~") else source.path


def checksum_file(file: InputFile, cache: LocalCache) -> FileChecksum:
    """Return the SHA-256 of an input file. The cache remembers it, so a large file is read only once for this."""
    content = file.content
    if isinstance(content, DocumentBatch):
        lines = [f"{_sha256(document.path, document.digest, cache)}  {document.name}\n" for document in content.files]
        size = sum(document.size for document in content.files)
        return FileChecksum(file.name, hashlib.sha256("".join(lines).encode()).hexdigest(), size)
    (path,) = file.paths
    return FileChecksum(file.name, _sha256(path, content.digest, cache), content.size)


def _sha256(path: Path, digest_at_download: str, cache: LocalCache) -> str:
    sha256 = cache.digest(path, sha256_of)
    if cache.digest(path) != digest_at_download:
        raise InputError(f"{path}: the file changed during the build. Build again when it is completely written.")
    return sha256
