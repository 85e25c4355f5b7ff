"""Refuse the parts of upstream's API that a drop-in lacks, and print the refusals that a client drops."""

from __future__ import annotations

import logging
import re
from typing import NoReturn

from taskperturb_envs.core.errors import TaskPerturbError

_LOG = logging.getLogger("taskperturb_envs")
_KIND_LENGTH, _MOST_TOLD = 200, 100


class NotOffered(TaskPerturbError, NotImplementedError):
    """Upstream has this, and the drop-in does not."""

    @classmethod
    def of(cls, what: str, advice: str = "") -> NotOffered:
        return cls(
            f"{what} is not offered by taskperturb-envs' drop-in. {advice}{' ' * bool(advice)}"
            "The manual's page on drop-ins lists each difference from upstream."
        )


class MissingMember(NotOffered, AttributeError):
    """Upstream has this attribute and the drop-in does not, which `hasattr` can find out."""


def absent_class(name: str) -> type:
    """Make a class that scripts can import and name, and that refuses to be instantiated."""

    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise NotOffered.of(name)

    return type(name, (), {"__init__": refuse})


def tell_refusal(told: set[str], opening: str, message: str) -> None:
    """Print a refusal unless its server has `told` one of its kind, since clients drop its message."""
    kind = re.sub(r"\d+", "", message[:_KIND_LENGTH])
    if kind not in told and len(told) < _MOST_TOLD:
        told.add(kind)
        _LOG.warning("%s: %.1000s", opening, message)
