"""Reads a moment as people and other programs write it."""

import re
from datetime import datetime, timezone
from zoneinfo import ZoneInfo


def parse_moment(text: str, zone: str) -> datetime:
    """Read an ISO date or time, which is in `zone` if it has no offset. Raises ValueError."""
    # Python 3.10 reads neither `Z` nor `+0000`.
    text = re.sub(
        r"(:\d\d(?:\.\d+)?[+-]\d\d)(\d\d)$", r"\1:\2", text.strip().replace("Z", "+00:00")
    )
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)).astimezone(timezone.utc)
