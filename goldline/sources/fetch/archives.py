"""Zip and tar archives. Only the content of regular files is ever written, and only inside one folder."""

import os
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from goldline.errors import InputError
from goldline.files import file_lock
from goldline.files import sha256_of as own_sha256
from goldline.sources import limits
from goldline.sources.fetch.selection import is_hidden
from goldline.sources.streams import decompressed, open_source


def _is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def is_archive(path: Path, name: str) -> bool:
    with open_source(path, name) as file:
        head, _ = decompressed(file)
    return _is_zip(head) or (head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257])


def _inside(member: str, name: str) -> str:
    path = PurePosixPath(member.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or "\0" in member:
        raise InputError(f'{name}: "{member}" would lie outside the archive\'s folder. Pack the files anew.')
    return str(path)


def _refuse_link(member: str, name: str) -> None:
    if not is_hidden(member):
        raise InputError(
            f'{name}: "{member}" is a link or a device, not a file. '
            "Pack the files themselves, or unpack the archive yourself and name the folder."
        )


def _zip_members(file: IO[bytes], name: str) -> Iterator[tuple[str, IO[bytes]]]:
    try:
        opened = zipfile.ZipFile(file)
    except NotImplementedError as error:
        raise zipfile.BadZipFile(error) from None
    with opened as archive:
        if "[Content_Types].xml" in archive.namelist() or "META-INF/manifest.xml" in archive.namelist():
            raise InputError(f"{name}: this is an office document. Save it as CSV (UTF-8).")
        # zipfile gives no more of a member than its entry says.
        limits.check_expansion(os.fstat(file.fileno()).st_size, sum(info.file_size for info in archive.infolist()))
        for info in archive.infolist():
            member = _inside(info.filename, name)
            if stat.S_ISLNK(info.external_attr >> 16):
                _refuse_link(member, name)
            elif not info.filename.endswith(("/", "\\")):
                try:
                    content = archive.open(info)
                except RuntimeError:
                    raise InputError(
                        f'{name}: "{member}" needs a password, or a compression that Python lacks. '
                        "Unpack the archive yourself."
                    ) from None
                with content:
                    yield member, content


def _tar_members(stream: IO[bytes], size: int, name: str) -> Iterator[tuple[str, IO[bytes]]]:
    unpacked = 0
    with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictInfo) as archive:
        for info in archive:
            member = _inside(info.name, name)
            limits.check_expansion(size, unpacked := unpacked + info.size)  # A sparse file's holes are in no stream.
            if info.isfile() and (content := archive.extractfile(info)):
                yield member, content
            elif not info.isdir():
                _refuse_link(member, name)
    while stream.read(1 << 20):  # A compression's checksum comes last.
        pass


class _StrictInfo(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the archive's end, and so would lose files unnoticed."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "_StrictInfo":
        try:
            return super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError as error:
            if buf == bytes(tarfile.BLOCKSIZE):
                raise
            raise tarfile.ReadError(str(error)) from None


def members(path: Path, name: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Each file that isn't hidden: its path in the archive, and its content until the next is asked for."""
    with open_source(path, name) as file:
        head, stream = decompressed(file)
        found = _zip_members(file, name) if _is_zip(head) else _tar_members(stream, path.stat().st_size, name)
        yield from ((member, content) for member, content in found if not is_hidden(member))


def _extract(path: Path, name: str, folder: Path) -> None:
    with open_source(path, name):
        for count, (member, content) in enumerate(members(path, name), 1):
            target = folder / member
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                file = target.open("xb")
            except (FileExistsError, NotADirectoryError):
                raise InputError(f'{name}: "{member}" occurs twice. Pack the files anew.') from None
            with file:
                shutil.copyfileobj(content, file)
            if count > limits.FILES.most:
                raise limits.FILES.refusal("it holds", "If you trust it, unpack it yourself")


def sha256_of(path: Path) -> str:
    """Of a user's file, which may be missing or unreadable."""
    with open_source(path, str(path)):
        return own_sha256(path)


def unpack(path: Path, name: str, cache: Path) -> Path:
    """The folder that holds an archive's files. It appears whole or not at all, and is made once."""
    folder = cache / "unpacked" / sha256_of(path)[:32]
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = folder.with_suffix(".draft")
    with file_lock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                _extract(path, name, draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder
