"""XML, which DuckDB cannot read: its rows are streamed into JSON, shaped as Spark shapes them."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

from starlake_dagster.engine.readers.error_pages import refuse_error_page
from starlake_dagster.engine.readers.json import json_objects
from starlake_dagster.engine.readers.names import loose_spelling
from starlake_dagster.engine.readers.source import FileFault, FileRows, FileToRead
from starlake_dagster.engine.readers.text import head, plain_text
from starlake_dagster.model.writing import Attribute
from starlake_dagster.sql.column_rules import UnsupportedRule
from starlake_dagster.sql.column_types import is_struct

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

DEEPEST_NESTING = 100
_DECLARED_ENCODING = re.compile(rb"<\?xml[^>]*encoding=[\"']([\w-]+)")


def read_xml(reading: FileToRead) -> Iterator[FileRows]:
    """Yield the elements that the option `rowTag` names. A file's own encoding comes first."""
    with reading.file.open("rb") as stream:
        declared = _DECLARED_ENCODING.match(stream.read(200))
    try:
        path = plain_text(reading, declared[1].decode() if declared else None)
    except UnsupportedRule:
        raise FileFault("its XML declaration names an unknown encoding. Correct it.") from None
    if not head(path).strip():
        return
    options, copy = reading.metadata.options, reading.scratch / "rows.json"
    with path.open("rb") as stream, copy.open("w", encoding="utf-8") as output:
        try:
            for row in _rows(stream, options.get("rowtag", "ROW")):
                output.write(json.dumps(_members(row, reading.attributes, options)) + "\n")
        finally:
            # An error page is a better cause to name than any fault in its markup.
            if not output.tell() and options.get("rowtag", "").lower() != "error":
                refuse_error_page(head(path))
    yield json_objects(reading, copy, "newline_delimited", "element")


def _rows(stream: IO[bytes], row_tag: str) -> Iterator["Element"]:
    from defusedxml import DefusedXmlException, ElementTree

    wanted, found, others = row_tag.rpartition(":")[2], False, dict[str, None]()
    parents: list[Element] = []
    parser = ElementTree.XMLParser(encoding="utf-8")
    try:
        for event, element in ElementTree.iterparse(stream, ("start", "end"), parser):
            if event == "start":
                parents.append(element)
                if len(parents) > DEEPEST_NESTING:
                    raise FileFault(f"it nests over {DEEPEST_NESTING} elements deep. Flatten it.")
                continue
            parents.pop()
            if any(_local(parent.tag) == wanted for parent in parents):
                continue
            if _local(element.tag) == wanted:
                found = True
                yield element
            elif len(parents) == 1 or (not parents and (element.text or "").strip()):
                others[_local(element.tag)] = None
            if parents:
                parents[-1].remove(element)
    except DefusedXmlException:
        raise FileFault("it declares XML entities, which are not expanded. Remove them.") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise FileFault(f"it is not well-formed XML ({error}).") from None
    if others and not found:
        raise FileFault(
            f"it has no <{row_tag}> element. Set metadata.options.rowTag to the element of a row, "
            f"such as {next(iter(others))}."
        )


def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _members(
    element: "Element", attributes: Sequence[Attribute], options: Mapping[str, str]
) -> dict[str, Any]:
    declared = {loose_spelling(attribute.name): attribute for attribute in attributes}
    prefix = options.get("attributeprefix", "_")
    members: dict[str, Any] = {prefix + _local(name): text for name, text in element.items()}
    # Markup within running text, as in `Take <b>two</b> pills`, is part of that text.
    mixed = _has_own_text(element)
    inline = {
        child for child in element if mixed and loose_spelling(_local(child.tag)) not in declared
    }
    if mixed:
        pieces = (
            "".join(child.itertext()) * (child in inline) + (child.tail or "") for child in element
        )
        members[options.get("valuetag", "_VALUE")] = (
            (element.text or "") + "".join(pieces)
        ).strip()
    children: dict[str, list[Any]] = {}
    for child in (child for child in element if child not in inline):
        name = _local(child.tag)
        children.setdefault(name, []).append(
            _value(child, declared.get(loose_spelling(name)), options)
        )
    for name, values in children.items():
        attribute = declared.get(loose_spelling(name))
        members[name] = values if len(values) > 1 or (attribute and attribute.array) else values[0]
    return members


def _value(element: "Element", attribute: Attribute | None, options: Mapping[str, str]) -> Any:
    if attribute and is_struct(attribute):
        return _members(element, attribute.attributes, options) or None
    keeps_shape = len(element) > 1 or (attribute and attribute.type.lower() == "variant")
    if len(element) and keeps_shape and not _has_own_text(element):
        return _members(element, (), options)
    return "".join(element.itertext()).strip()


def _has_own_text(element: "Element") -> bool:
    return any(text and text.strip() for text in (element.text, *(child.tail for child in element)))
