"""Rewrites the content of a file with no `version` in today's keys, in memory."""

from typing import Any

_DROPPED = ("mode", "flat", "engine", "sqlEngine")


def _mapping(value: Any) -> dict[str, Any]:
    return dict(value) if isinstance(value, dict) else {}


def _upgrade_writing(section: dict[str, Any], merge: Any) -> dict[str, Any]:
    """Turn `write`, `merge` and the old keys of `sink` into `writeStrategy` and `sink`."""
    strategy, sink = _mapping(section.get("writeStrategy")), _mapping(section.get("sink"))
    merge = _mapping(merge)
    sink.pop("type", None)
    if "timestamp" in sink:
        sink["partition"] = [sink.pop("timestamp")]
    if isinstance(sink.get("partition"), dict):
        sink["partition"] = sink["partition"].get("attributes", [])
    if merge.get("key"):
        kind = "UPSERT_BY_KEY_AND_TIMESTAMP" if "timestamp" in merge else "DELETE_THEN_INSERT"
        strategy = {"type": kind} | merge | strategy
    else:
        # A misspelt `key` is kept, so that it is reported.
        strategy |= {k: v for k, v in merge.items() if k not in ("key", "timestamp", "delete")}
    if str(sink.pop("dynamicPartitionOverwrite", "")).lower() == "true":
        strategy.setdefault("type", "OVERWRITE_BY_PARTITION")
    if "write" in section:
        overwrites = str(section["write"]).upper() == "OVERWRITE"
        strategy.setdefault("type", "OVERWRITE" if overwrites else "APPEND")
    upgraded = {key: value for key, value in section.items() if key not in (*_DROPPED, "write")}
    for key, value in (("writeStrategy", strategy), ("sink", sink)):
        if value or isinstance(section.get(key), dict):
            upgraded[key] = value
    return upgraded


def upgrade_load(section: Any) -> Any:
    """Return a domain or a table in today's keys."""
    if not isinstance(section, dict) or not isinstance(section.get("metadata", {}), dict):
        return section
    metadata = _upgrade_writing(section.get("metadata", {}), section.get("merge"))
    kept = {key: value for key, value in section.items() if key not in (*_DROPPED, "merge")}
    return kept | {"metadata": metadata}


def upgrade_task(section: Any) -> Any:
    """Return a task in today's keys."""
    if not isinstance(section, dict):
        return section
    renamed = {"dataset": "table", "attributesDesc": "attributes"}
    upgraded = _upgrade_writing(section, section.get("merge"))
    return {renamed.get(key, key): value for key, value in upgraded.items() if key != "merge"}
