"""Gives DuckDB a text file in the form that it reads: plain UTF-8 with line feeds."""

import codecs
import io
import re
import shutil
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple, cast

from starlake_dagster.engine.readers.source import CHUNK, FileFault, FileToRead
from starlake_dagster.model import limits
from starlake_dagster.sql.column_rules import UnsupportedRule

_NOT_A_ROW = re.compile(rb"(sep=.)?[ \t\x1a]*\n?")
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook, which needs the format DSV",
    b"\xd0\xcf\x11\xe0": "an Excel 97 workbook, or one with a password",
    b"PAR1\x15": "a Parquet file",
    b"Obj\x01": "an Avro file",
    b"%PDF-": "a PDF document",
    b"\x04\x22\x4d\x18": "compressed with lz4",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!\x1a": "a RAR archive",
}
# Undecodable bytes become a lone surrogate. UTF-8 cannot hold one, so writing it shows its place.
_MARK_BAD_BYTES = "starlake_dagster.mark"
codecs.register_error(
    _MARK_BAD_BYTES, lambda error: ("\udc00", cast(UnicodeDecodeError, error).end)
)


class TextFile(NamedTuple):
    """Plain text, with the number that its first line has in the file that was delivered."""

    path: Path
    first_line: int = 1


def codec_name(encoding: str) -> str:
    """Return Python's name for an encoding. Raise UnsupportedRule if it knows none."""
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise UnsupportedRule(f"the encoding {encoding} is not known", "Use UTF-8, say.") from None


def codec_of(file: Path, declared: str) -> str:
    """Return the codec that a file's byte order mark names, or else the declared one."""
    with file.open("rb") as stream:
        start = stream.read(262)
    if start[257:] == b"ustar" and b"\0" in start:
        raise FileFault("it is a tar archive. Deliver the file that is inside, or a zip archive.")
    for signature, kind in _NOT_TEXT.items():
        if start.startswith(signature):
            raise FileFault(f"it is not text, but {kind}. Unpack it, or export it as text.")
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark))
    return next(marked, codec_name(declared))


def plain_text(reading: FileToRead, encoding: str | None = None) -> Path:
    """Return the file itself if it is UTF-8 with line feeds, or else a copy that is."""
    codec = codec_of(reading.file, encoding or reading.metadata.encoding)
    copy, line = reading.scratch / "text", 1
    with reading.file.open("rb") as stream:
        if codec == "utf-8" and _is_plain(stream):
            return reading.file
        stream.seek(0)
        with io.TextIOWrapper(stream, codec, _MARK_BAD_BYTES) as text, copy.open("wb") as output:
            try:
                while chunk := text.read(CHUNK):
                    output.write(chunk.encode())
                    line += chunk.count("\n")
            except UnicodeError as error:
                if isinstance(error, UnicodeEncodeError):
                    line += error.object.count("\n", 0, error.start)
                raise FileFault(
                    f"line {line} is not in the encoding {codec.removesuffix('-sig').upper()}. "
                    "Save the file in that encoding, or set metadata.encoding to the file's, "
                    "such as windows-1252."
                ) from None
    return copy


def head(path: Path) -> str:
    """Return the start of a file that `plain_text` gave."""
    with path.open(encoding="utf-8") as stream:
        return stream.read(CHUNK // 4)


def first_lines(path: Path) -> list[str]:
    """Return the first lines of a file that `plain_text` gave, with their line feeds."""
    with path.open(encoding="utf-8") as stream:
        text = stream.read(CHUNK // 4) + stream.readline(limits.ROW_BYTES)
    return list(islice(io.StringIO(text), 200))


def first_long_line(path: Path, most_bytes: int) -> int | None:
    """Return the number of the first line that is longer than this, if there is one.

    DuckDB cannot be left to find it: it drops a last line that is longer than its buffer.
    """
    size, start = path.stat().st_size, 0
    with path.open("rb") as stream:
        while size - start > most_bytes:
            # A line that starts at `start` must end within the limit, so only that end is read.
            end = start + most_bytes + 1
            while end > start:
                stream.seek(low := max(start, end - 4096))
                if (found := stream.read(end - low).rfind(b"\n")) >= 0:
                    start = low + found + 1
                    break
                end = low
            else:
                return line_at(path, start)
    return None


def line_at(path: Path, offset: int) -> int:
    """Return the number of the line that holds a byte of a file."""
    with path.open("rb") as stream:
        chunks = (stream.read(min(CHUNK, offset - at)) for at in range(0, offset, CHUNK))
        return 1 + sum(chunk.count(b"\n") for chunk in chunks)


def refuse_long_lines(file: TextFile) -> None:
    """Fail a delimited or fixed-width file that has a line past the limit."""
    if line := first_long_line(file.path, limits.ROW_BYTES):
        raise long_row_fault(f"line {line + file.first_line - 1}")


def long_row_fault(line: str) -> FileFault:
    """Return the fault of a file with a row that is past the limit."""
    return FileFault(
        f"the row at {line} is over {limits.ROW_BYTES:,} bytes. Look for a quote that is left "
        "open, or deliver such large values as JSON or Parquet."
    )


def from_first_row(file: TextFile, skip: int, scratch: Path) -> TextFile:
    """Return a file without its first `skip` lines, nor the blank ones or Excel's `sep=` next."""
    with file.path.open("rb") as stream:
        dropped = sum(1 for _ in islice(stream, skip))
        start = stream.tell()
        while (line := stream.readline(CHUNK)) and _NOT_A_ROW.fullmatch(line):
            start, dropped = stream.tell(), dropped + 1
        if not dropped:
            return file
        stream.seek(start)
        first_line = file.first_line + dropped
        with (copy := scratch / f"from-line-{first_line}").open("wb") as output:
            shutil.copyfileobj(stream, output)
    return TextFile(copy, first_line)


def _is_plain(stream: IO[bytes]) -> bool:
    """Return whether DuckDB can read the bytes as they are, which spares a copy of the file."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while chunk := stream.read(CHUNK):
            if b"\r" in chunk:
                return False
            if not chunk.isascii() or decoder.getstate()[0]:
                decoder.decode(chunk)
        decoder.decode(b"", final=True)
    except UnicodeError:
        return False
    return True
