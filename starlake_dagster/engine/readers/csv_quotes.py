"""Quotes in delimited files: those written inside a quoted value, and stray ones."""

import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from starlake_dagster.engine.readers.source import CHUNK, FileFault, FileToRead
from starlake_dagster.engine.readers.text import line_at, long_row_fault
from starlake_dagster.model import limits

_NO_QUOTING = 'set metadata.quote to "" if the file does not quote its values'


class QuotedFile(NamedTuple):
    """A file that writes quotes within values in one way only, and the escape that it uses."""

    path: Path
    escape: str


def with_one_escape(reading: FileToRead, path: Path, separator: str) -> QuotedFile:
    """Return the file in a form that DuckDB reads rightly.

    Files write a quote within a value doubled or escaped, and some do both. DuckDB reads one way
    only, so such a file is copied with every quote doubled. Unless `metadata.escape` is set, a file
    that is sound without escapes has none, so that its backslashes are kept.
    """
    quote, escape = reading.metadata.quote, reading.metadata.escape
    if not quote or escape in ("", quote):
        return QuotedFile(path, quote)
    s, q, e = (re.escape(text).encode() for text in (separator, quote, escape))
    if not (_contains(path, escape.encode()) and _contains(path, quote.encode())):
        return QuotedFile(path, quote)
    with _mapped(path) as data:
        if not re.search(b"%b[%b%b]" % (e, q, e), data):
            return QuotedFile(path, quote)
        if "escape" not in reading.metadata.model_fields_set and not _needs_escapes(data, s, q, e):
            return QuotedFile(path, quote)
        # DuckDB would drop the backslash of `C:\dir`, run on past `dir\"`, and refuse `""`.
        lone = b"%b(?:[^%b%b]|%b(?:%b|\n|$))" % (e, q, e, q, s)
        doubled = b"%b%b(?:(?<![%b%b\n]..)|(?![%b\n]|$))" % (q, q, e, s, s)
        if not re.search(lone, data) and not re.search(doubled, data):
            return QuotedFile(path, escape)
        copy = reading.scratch / "quoted"
        _double_quotes(data, copy, s, q, e, quote.encode())
    return QuotedFile(copy, quote)


def with_space_before_quotes(reading: FileToRead, path: Path, separator: str) -> Path:
    """Return a file that has a space after each separator, where quoted values may lack it."""
    quote = reading.metadata.quote
    if not quote or not _contains(path, quote.encode()):
        return path
    s, q = (re.escape(text).encode() for text in (separator, quote))
    copy, done = reading.scratch / "spaced", 0
    with _mapped(path) as data, copy.open("wb") as output:
        for found in re.finditer(
            b"(?:^|%b ?)(%b(?:[^%b]*%b%b)*[^%b]*%b)" % (s, *[q] * 6), data, re.M
        ):
            if found[0].startswith((separator + quote).encode()):
                output.write(data[done : found.start(1)] + b" ")
                done = found.start(1)
        data.seek(done)
        while chunk := data.read(CHUNK):
            output.write(chunk)
    return copy


def _contains(path: Path, sign: bytes) -> bool:
    with path.open("rb") as stream:
        return any(sign in chunk for chunk in iter(lambda: stream.read(CHUNK), b""))


def _needs_escapes(data: mmap.mmap, s: bytes, q: bytes, e: bytes) -> bool:
    """Return whether a line has a quote that is out of place unless a backslash escapes one."""
    escaped = re.compile(e + q)
    if not escaped.search(data):
        return False
    value = b"(?:^|(?<=%b)|(?<=%b ))%b[^%b]*(?:%b%b[^%b]*)*%b(?=%b|$)" % (s, s, q, q, q, q, q, q, s)
    line_end = 0
    for found in re.finditer(b"%b|(%b)" % (value, q), data, re.MULTILINE):
        if found[1] and found.start() >= line_end:
            line_end = data.find(b"\n", found.end()) + 1 or len(data)
            if escaped.search(data, data.rfind(b"\n", 0, found.start()) + 1, line_end):
                return True
    return False


def _double_quotes(data: mmap.mmap, copy: Path, s: bytes, q: bytes, e: bytes, quote: bytes) -> None:
    """Copy a file, doubling its escaped quotes. `s`, `q` and `e` match the three special signs."""
    escaped = b"[^%b%b]*(?:(?:%b.|%b%b)[^%b%b]*)*" % (q, e, e, q, q, q, e)
    # A value that ends in a backslash closes only if that is no escape.
    doubled = b"[^%b]*(?:%b%b[^%b]*)*" % (q, q, q, q)
    value = b"(?:^|(?<=%b))%b(?:(%b)|%b)%b(?=%b|$)" % (s, q, escaped, doubled, q, s)
    pair = re.compile(b"%b([%b%b])" % (e, q, e))
    done = 0
    with copy.open("wb") as output:
        for match in re.finditer(value, data, re.DOTALL | re.MULTILINE):
            if match[1] and pair.search(match[1]):
                output.write(data[done : match.start(1)])
                output.write(pair.sub(lambda m: m[1].replace(quote, quote * 2), match[1]))
                done = match.end(1)
        data.seek(done)
        while chunk := data.read(CHUNK):
            output.write(chunk)


def check_quotes(
    reading: FileToRead, file: QuotedFile, separator: str, width: int, first_line: int
) -> None:
    """Fail on a quote that is never closed, two that join several rows, or too long a row.

    DuckDB may drop the rest of a file at the first and the last, and cannot tell the second from
    a value of several lines. `metadata.multiline` says that such values are meant.
    """
    quote = reading.metadata.quote
    if not quote or not (file.escape != quote or _has_open_line(file.path, quote)):
        return

    def line(offset: int) -> int:
        return first_line + line_at(file.path, offset) - 1

    may_join = width > 1 and not reading.metadata.multiline
    row_start = row_end = 0
    with _mapped(file.path) as data:
        for found in _values_on_open_lines(data, separator, quote, file.escape):
            if found.start(2) == found.end(2):
                raise quote_fault(f"line {line(found.start())}")
            if found.start() >= row_end:
                row_start = data.rfind(b"\n", 0, found.start()) + 1
            if found.end() >= row_end:
                row_end = data.find(b"\n", found.end()) + 1 or len(data)
            if row_end - row_start > limits.ROW_BYTES + 1:
                raise long_row_fault(f"line {line(row_start)}")
            if may_join and b"\n" in found[1]:
                text = data[data.rfind(b"\n", 0, found.start()) + 1 : row_end]
                if _are_rows(text.decode(), found[1].decode(), separator, width):
                    raise FileFault(
                        f"quotes join lines {line(found.start())} to {line(found.end() - 1)} into "
                        "one row, though they look like rows of their own. Remove the quotes, "
                        f"{_NO_QUOTING}, or set metadata.multiline if values do span lines."
                    )


def _are_rows(text: str, quoted: str, separator: str, width: int) -> bool:
    """Return whether the lines that a quoted value spans would be rows without its quotes."""
    # In prose and in addresses, a space or the line's end follows each comma.
    is_punctuation = separator in (",", ";") and not re.search(f"{separator}(?![ \n])", quoted)
    if is_punctuation:
        return False
    lines = [line for line in text.split("\n") if line.strip()]
    fits = [line.count(separator) == width - 1 for line in lines]
    # Other values on these lines may be quoted rightly, and hold separators.
    for place in (0, -1):
        fits[place] |= re.sub(r'"[^"]*"', "", lines[place]).count(separator) == width - 1
    return fits[0] and fits[-1] and sum(fits) * 2 > len(fits)


def _values_on_open_lines(
    data: mmap.mmap, separator: str, quote: str, escape: str
) -> Iterator[re.Match[bytes]]:
    """Yield the text and the closing quote of the values on lines whose quotes do not pair up."""
    s, q, e = (re.escape(text).encode() for text in (separator, quote, escape))
    inside = b"[^%b%b]*(?:%b[%b%b][^%b%b]*)*" % (q, e, e, q, e, q, e)
    opening = b"%b(?:(?<![^\n]%b)|(?<=%b%b)|(?<=%b %b))" % (q, q, s, q, s, q)
    value = re.compile(b"%b(%b)(%b?)" % (opening, inside, q))
    plain = b"[^%b%b\n]*" % (q, e)
    paired_lines = re.compile(b"(?:%b(?:%b%b%b%b)*\n){1,1000}" % (plain, q, plain, q, plain))
    position = line_end = 0
    while True:
        if position >= line_end:
            while skipped := paired_lines.match(data, position):
                position = skipped.end()
            line_end = data.find(b"\n", position) + 1 or len(data)
        if not (found := value.search(data, position)):
            return
        yield found
        position = found.end()


def quote_fault(line: str) -> FileFault:
    """Return the fault of a file in which it cannot be told where a quoted value ends."""
    return FileFault(
        f"at {line} a quote is not closed, or text follows it. Mend that line, check "
        f"metadata.escape, or {_NO_QUOTING}."
    )


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def _has_open_line(path: Path, quote: str) -> bool:
    """Return whether any line has an odd number of quotes. This is much quicker than parsing."""
    mark, rest = quote.encode(), b""
    others = bytes(range(256)).translate(None, mark + b"\n")
    with path.open("rb") as stream:
        while chunk := stream.read(CHUNK):
            if rest or mark in chunk:
                left = (rest + chunk.translate(None, others)).replace(mark * 2, b"")
                if mark + b"\n" in left:
                    return True
                rest = mark * left.endswith(mark)
    return bool(rest)
