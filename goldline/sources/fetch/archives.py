"""Read and unpack zip and tar archives safely.

Only the content of regular files is ever written, and only inside the archive's own folder in the cache.
"""

import os
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from goldline.errors import InputError
from goldline.files import file_lock, sha256_of
from goldline.locations.cache_entries import find_intact_files, record_files
from goldline.sources import limits
from goldline.sources.fetch.selection import is_hidden
from goldline.sources.streams import decompress, open_source

_OFFICE_DOCUMENT_MEMBERS = ("[Content_Types].xml", "META-INF/manifest.xml")
"""Microsoft Office and OpenDocument files are zip archives that contain one of these."""
WORKBOOK_MEMBER = "xl/workbook.xml"
_TAR_MAGIC_OFFSET = 257
_INDEX_FILE = ".index.json"
"""Lists the digests of an unpacked archive's files. No member has this name, since hidden ones are not unpacked."""


class Member(NamedTuple):
    """A file in an archive."""

    name: str
    """The file's path within the archive."""
    stream: IO[bytes]
    """The file's content, which can be read only until the next member is requested."""


def is_archive(path: Path, name: str) -> bool:
    """Return whether a file's content is a tar archive, compressed or not, or a zip archive other than a workbook."""
    with open_source(path, name) as file:
        head, _ = decompress(file)
        return (is_zip(head) and not is_workbook(file)) or _is_tar(head)


def is_zip(head: bytes) -> bool:
    """Return whether a file that begins with these bytes has the zip format, which Excel workbooks have too."""
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def is_workbook(file: IO[bytes]) -> bool:
    """Return whether a file in the zip format is an Excel workbook."""
    with _open_zip(file) as archive:
        return WORKBOOK_MEMBER in archive.namelist()


def iter_members(path: Path, name: str) -> Iterator[Member]:
    """Yield the files in an archive, except hidden ones. `name` is the archive's name in error messages."""
    with open_source(path, name) as file:
        head, stream = decompress(file)
        if is_zip(head):
            members = _iter_zip_members(file, name)
        else:
            members = _iter_tar_members(stream, path.stat().st_size, name)
        for member in members:
            if not is_hidden(member.name):
                yield member


def unpack(path: Path, name: str, cache: Path) -> Path:
    """Unpack an archive into the cache, unless an intact copy is there, and return the folder. This is atomic."""
    folder = cache / "unpacked" / hash_source_file(path)[:32]
    folder.parent.mkdir(parents=True, exist_ok=True)
    temporary = folder.with_suffix(".draft")
    with file_lock(folder.with_suffix(".lock")):
        if find_intact_files(folder / _INDEX_FILE) is None:
            shutil.rmtree(temporary, ignore_errors=True)
            temporary.mkdir()
            try:
                _extract(path, name, temporary)
                shutil.rmtree(folder, ignore_errors=True)
                temporary.rename(folder)
                files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
                record_files(folder / _INDEX_FILE, files)
            finally:
                shutil.rmtree(temporary, ignore_errors=True)
    return folder


def hash_source_file(path: Path) -> str:
    """Return the SHA-256 of a user's file. Raise an `InputError` if it is missing or unreadable."""
    with open_source(path, str(path)):
        return sha256_of(path)


def _open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except NotImplementedError as error:
        raise zipfile.BadZipFile(error) from None


def _is_tar(head: bytes) -> bool:
    # Text could have the word "ustar" at that offset too, but it has no NUL padding before it.
    return head.startswith((b"ustar\0", b"ustar "), _TAR_MAGIC_OFFSET) and b"\0" in head[:_TAR_MAGIC_OFFSET]


def _extract(path: Path, name: str, folder: Path) -> None:
    with open_source(path, name):  # This turns damage that is found while copying a member into an InputError.
        for count, member in enumerate(iter_members(path, name), 1):
            target = folder / member.name
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                file = target.open("xb")
            except (FileExistsError, NotADirectoryError):
                raise InputError(f'{name}: "{member.name}" occurs twice. Create the archive again.') from None
            with file:
                shutil.copyfileobj(member.stream, file)
            if count > limits.ARCHIVE_FILES.value:
                raise limits.ARCHIVE_FILES.make_error("it holds", "If you trust it, unpack it yourself")


def _normalize_member_name(member_name: str, archive_name: str) -> str:
    """Return a member's path with forward slashes. Raise if it would lead out of the archive's folder."""
    path = PurePosixPath(member_name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or "\0" in member_name:
        raise InputError(
            f'{archive_name}: "{member_name}" would be unpacked outside the archive\'s folder. '
            "Create the archive again, with relative paths."
        )
    return str(path)


def _reject_special_file(member_name: str, archive_name: str) -> None:
    """Raise for a link or a device, unless it is hidden and so would be skipped anyway."""
    if not is_hidden(member_name):
        raise InputError(
            f'{archive_name}: "{member_name}" is a link or a device, not a file. '
            "Archive the files themselves, or unpack the archive yourself and give the folder's path."
        )


def _iter_zip_members(file: IO[bytes], name: str) -> Iterator[Member]:
    with _open_zip(file) as archive:
        if any(member_name in _OFFICE_DOCUMENT_MEMBERS for member_name in archive.namelist()):
            raise InputError(f"{name}: this is an office document. Save it as .xlsx or CSV.")
        # The declared sizes can be trusted, because zipfile never returns more bytes than a member declares.
        limits.check_expansion(os.fstat(file.fileno()).st_size, sum(info.file_size for info in archive.infolist()))
        for info in archive.infolist():
            member_name = _normalize_member_name(info.filename, name)
            if stat.S_ISLNK(info.external_attr >> 16):
                _reject_special_file(member_name, name)
            elif not info.filename.endswith(("/", "\\")):
                try:
                    stream = archive.open(info)
                except RuntimeError:
                    raise InputError(
                        f'{name}: "{member_name}" needs a password, or uses a compression that Python lacks. '
                        "Unpack the archive yourself."
                    ) from None
                with stream:
                    yield Member(member_name, stream)


def _iter_tar_members(stream: IO[bytes], archive_bytes: int, name: str) -> Iterator[Member]:
    unpacked_bytes = 0
    with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictTarInfo) as archive:
        for info in archive:
            member_name = _normalize_member_name(info.name, name)
            # The check in `decompress` can't see the holes of a sparse file, which are not in the stream.
            unpacked_bytes += info.size
            limits.check_expansion(archive_bytes, unpacked_bytes)
            if info.isfile() and (member_stream := archive.extractfile(info)):
                yield Member(member_name, member_stream)
            elif not info.isdir():
                _reject_special_file(member_name, name)
    while stream.read(1 << 20):  # The decompressor verifies its checksum only at the end of the stream.
        pass


class _StrictTarInfo(tarfile.TarInfo):
    """A tar header that raises if it is damaged or missing.

    By default, tarfile treats such a header as the end of the archive, and so loses the remaining files silently.
    """

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "_StrictTarInfo":
        try:
            return super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError as error:
            if buf == bytes(tarfile.BLOCKSIZE):  # A block of zeros is the real end of the archive.
                raise
            raise tarfile.ReadError(str(error)) from None
