"""Refuse the parts of upstream's API that a drop-in lacks."""

from __future__ import annotations

from typing import NoReturn

from taskperturb_envs.core.errors import TaskPerturbError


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
