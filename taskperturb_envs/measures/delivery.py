"""This module tells the rows of a script whose model may never have been shown the changed task."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

UNDELIVERED = "The changed task may never have reached the model"
"""This begins the reason for which each pair of such a script is skipped, so that no measure counts it."""


def is_undelivered(row: Mapping[str, Any]) -> bool:
    return not row["pairs"] and (row["first_skip"] or "").startswith(UNDELIVERED)
