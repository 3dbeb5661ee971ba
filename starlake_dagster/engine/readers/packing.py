"""Unpacks a delivery that is compressed or zipped. Its first bytes say which, not its name."""

import bz2
import errno
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, Any

from starlake_dagster.engine.readers.names import listed
from starlake_dagster.engine.readers.source import CHUNK, FileFault, FileToRead
from starlake_dagster.model import limits

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ZIP = rb"PK(\x03\x04|\x05\x06)"
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Path], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\0", lzma.open),
    # Parallel compressors start with a frame that is to be skipped.
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.open),
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
# zipfile raises these too, for a damaged name or version number.
_DAMAGE_IN_ZIP = (ValueError, NotImplementedError)
_MOST_LAYERS = 3


def unpacked(reading: FileToRead) -> FileToRead:
    """Return the same reading, of the file's unpacked content. A workbook is left as it is."""
    most_bytes, file = unpacking_limit(reading.file), reading.file
    for layer in range(_MOST_LAYERS + 1):
        if not (kind := _packing_of(file)):
            return replace(reading, file=file)
        # The copy keeps the name, which messages use.
        copy = reading.scratch / f"unpacked-{layer}" / reading.file.name
        copy.parent.mkdir(exist_ok=True)
        with _damage_reported(kind), _open(reading, file, kind) as packed, copy.open("wb") as out:
            while chunk := packed.read(CHUNK):
                if out.tell() + len(chunk) > most_bytes:
                    raise too_large_unpacked(most_bytes)
                out.write(chunk)
        file = copy
    raise FileFault(f"it is packed over {_MOST_LAYERS} times. Deliver the file that is inside.")


def unpacking_limit(file: Path) -> int:
    """Return how many bytes a file may unpack to."""
    return max(limits.UNPACKED_BYTES, limits.UNPACKED_RATIO * file.stat().st_size)


def too_large_unpacked(most_bytes: int) -> FileFault:
    """Return the fault of an archive or a workbook that is past `unpacking_limit`."""
    return FileFault(
        f"it unpacks to over {most_bytes:,} bytes, the limit for a file of its size. If it is "
        "sound, deliver its rows as plain text."
    )


def is_workbook(file: Path) -> bool:
    """Return whether a file is an .xlsx workbook, which is a zip archive of a certain layout."""
    if not re.match(_ZIP, _first_bytes(file)):
        return False
    with _damage_reported("zip"), zipfile.ZipFile(file) as archive:
        return "xl/workbook.xml" in archive.namelist()


def is_system_error(error: Exception) -> bool:
    """Tell a fault such as a full disk from damage, which may only ask for an invalid offset."""
    return getattr(error, "errno", None) not in (None, errno.EINVAL)


def _packing_of(file: Path) -> str | None:
    start = _first_bytes(file)
    if re.match(_ZIP, start):
        return None if is_workbook(file) else "zip"
    return next((name for name, (mark, _) in _COMPRESSIONS.items() if re.match(mark, start)), None)


def _first_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(16)


@contextmanager
def _damage_reported(kind: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, *_DAMAGE_IN_ZIP) as error:
        if is_system_error(error):
            raise
        raise FileFault(f"its {kind} data is damaged or cut short. Deliver it again.") from None


@contextmanager
def _open(reading: FileToRead, file: Path, kind: str) -> Iterator[IO[bytes]]:
    if kind != "zip":
        with _COMPRESSIONS[kind][1](file) as stream:
            yield stream
        return
    with zipfile.ZipFile(file) as archive:
        entry = _chosen_entry(archive, reading.metadata.options.get("entry"))
        try:
            stream = archive.open(entry)
        except (RuntimeError, NotImplementedError):
            raise FileFault(
                "it is a zip archive with a password, or with a rare kind of compression. "
                "Deliver the file that is inside."
            ) from None
        with stream:
            yield stream


def _chosen_entry(archive: zipfile.ZipFile, wanted: str | None) -> zipfile.ZipInfo:
    """Return the archive's only file, or the only one that the glob pattern `wanted` matches."""
    if {"mimetype", "[Content_Types].xml"}.intersection(archive.namelist()):
        raise FileFault("it is an office document, but no .xlsx workbook. Save it as one, or CSV.")
    files = [
        entry
        for entry in archive.infolist()
        # macOS adds hidden files to each archive that it makes.
        if not entry.is_dir() and not PurePosixPath(entry.filename).name.startswith(".")
    ]
    chosen = [
        entry
        for entry in files
        if wanted is None
        or fnmatchcase(entry.filename, wanted)
        or fnmatchcase(PurePosixPath(entry.filename).name, wanted)
    ]
    if len(chosen) == 1:
        return chosen[0]
    if not files:
        raise FileFault("it is a zip archive with no file in it. Deliver it again.")
    matching = f", of which {len(chosen)} match {wanted}" if wanted else ""
    raise FileFault(
        f"it is a zip archive of {listed([entry.filename for entry in files])}{matching}. To "
        "choose one file, set metadata.options.entry to its name, in which * stands for any text."
    )
