"""Addresses of mirrors, indexes and engines, as they may be shown."""

from __future__ import annotations

import re


def without_credentials(text: str) -> str:
    """A token may stand in the user's place too, and a password may hold a slash."""
    return re.sub(r"(?<=://)(?:[^/\s]*|[^/\s]*:(?!\d+/)\S*)@", "", text)
