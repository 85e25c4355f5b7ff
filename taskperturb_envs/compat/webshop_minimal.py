"""This module is a drop-in for `webshop_minimal`, the fork of WebShop that RAGEN and ROLL use."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from taskperturb_envs.compat import webshop
from taskperturb_envs.core.errors import one_of
from taskperturb_envs.worlds.webshop.catalogue.files import official_folder

__all__ = ["WebAgentTextEnv", "init_basedir", "init_search_engine"]

DEFAULT_FILE_PATH = ""
_FILES = {"small": "items_shuffle_1000.json", "full": "items_shuffle.json"}
SimServer = webshop.SimServer


def init_basedir(dataset: str = "small") -> None:
    """Choose the default catalogue. It is the fork's own if that is installed, or else the official one."""
    global DEFAULT_FILE_PATH
    name = _FILES[one_of("dataset", dataset, _FILES)]
    # The first of the finders may be the one that leads to this module, whose answer has no origin.
    specs = (finder.find_spec("webshop_minimal", None) for finder in sys.meta_path)
    folders = [Path(spec.origin).parent / "data" / dataset for spec in specs if spec and spec.origin]
    DEFAULT_FILE_PATH = str((folders or [official_folder()])[0] / name)


def get_file_path() -> str:
    return DEFAULT_FILE_PATH


def init_search_engine(num_products: int | None = None) -> None:
    """Do nothing, since a catalogue brings its index."""


class WebAgentTextEnv(webshop.WebAgentTextEnv):
    """This is the fork's environment. Those with equal arguments share a server."""

    _make_server: Callable[..., SimServer] = staticmethod(cache(SimServer))

    def __init__(
        self, observation_mode: str = "html", file_path: str = "", server: Any = None, **kwargs: Any
    ) -> None:
        if not (file_path or DEFAULT_FILE_PATH):
            init_basedir()
        super().__init__(observation_mode, file_path or DEFAULT_FILE_PATH, server, **kwargs)

    def reset(self, session: object = None, instruction_text: str | None = None) -> tuple[str, None]:
        """Begin an episode. The fork gives the page as Markdown, which is empty unless it was HTML."""
        super().reset(session, instruction_text)
        if self.observation_mode != "html":
            return "", None
        return f"## WebShop\n\n#### {WebAgentTextEnv.get_instruction_text(self)}\n\n[Search...]", None

    def step(self, action: str) -> tuple[str, float, bool, Any]:
        """Take a step. On a purchase, the fork gives the reward's parts as `info`."""
        page, reward, done, _ = super().step(action)
        parts = self.server.user_sessions[self.session].get("verbose_info") if done else None
        return page, reward, done, parts
