"""Lead upstream's import names to the drop-ins in each Python of a diagnosed script, and watch its files.

`diagnose_script` puts this folder first on the script's `PYTHONPATH`. The script may start any Python, so
this file needs only the standard library, and loads a drop-in only when one of its names is used.
"""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

_REPLACED = {
    "alfworld.agents.environment": "alfworld",
    "alfworld.agents.environment.alfred_tw_env": "alfworld",
    "web_agent_site.envs": "webshop",
    "web_agent_site.envs.web_agent_text_env": "webshop",
    "scienceworld.scienceworld": "scienceworld",
    **dict.fromkeys(
        (f"webshop_minimal{part}" for part in ("", ".env", ".engine", ".utils")), "webshop_minimal"
    ),
}
"""The drop-in for each module, which may be vendored inside another package, as ETO's WebShop is."""


def _load_drop_in(world: str, module: str) -> ModuleType:
    try:
        drop_in = importlib.import_module(f"taskperturb_envs.compat.{world}")
    except ImportError as error:
        raise ImportError(
            f"The script runs on {sys.executable}, which cannot import taskperturb-envs ({error}). "
            "Install it there, or give the script a Python that has it."
        ) from error
    if world == "webshop" and ".envs" in module:
        # People choose their catalogue by editing this constant of upstream's.
        utils = importlib.import_module(f"{module.rpartition('.envs')[0]}.utils")
        if Path(default := getattr(utils, "DEFAULT_FILE_PATH", "")).is_file():
            vars(drop_in)["DEFAULT_FILE_PATH"] = default
    return drop_in


def _lead_to(world: str) -> Callable[[ModuleType], None]:
    def fill(module: ModuleType) -> None:
        def find(name: str) -> Any:
            is_forks_utils = world == "webshop_minimal" and name == "utils"
            if name in ("alfred_tw_env", "web_agent_text_env") or is_forks_utils:
                return importlib.import_module(f"{module.__name__}.{name}")
            if name.startswith("__") and name != "__all__":
                raise AttributeError(name)
            if not hasattr(drop_in := _load_drop_in(world, module.__name__), name):
                raise _load_drop_in("not_offered", "").MissingMember.of(f"{module.__name__}.{name}")
            return getattr(drop_in, name)

        vars(module)["__getattr__"] = find
        if world == "webshop" and find_spec("gym"):
            # Importing it is what registers the environment's id.
            _load_drop_in(world, module.__name__)

    return fill


def _fill_alfworld(module: ModuleType) -> None:
    folder = os.environ.setdefault("ALFWORLD_DATA", str(Path("~/.cache/alfworld").expanduser()))
    vars(module).update(ALFWORLD_DATA=folder, __version__="0.4.2")


def _load_config() -> Any:
    """Read the YAML file that the command line names, with each `-p section.key=text` applied."""
    parser = argparse.ArgumentParser()
    parser.add_argument("config_file", type=Path)
    parser.add_argument("-p", "--params", nargs="+", default=[])
    given = parser.parse_args()
    config = importlib.import_module("yaml").safe_load(given.config_file.read_bytes())
    for setting in given.params:
        name, _, text = setting.partition("=")
        *sections, key = name.split(".")
        section = config
        for step in sections:
            section = section[step]
        section[key] = text
    return config


def _fill_with(**names: object) -> Callable[[ModuleType], None]:
    return lambda module: vars(module).update(names)


_IF_MISSING = {
    "alfworld": _fill_alfworld,
    "alfworld.info": _fill_alfworld,
    "alfworld.agents": _fill_with(),
    "alfworld.agents.modules": _fill_with(),
    "alfworld.agents.modules.generic": _fill_with(load_config=_load_config),
    "webshop": _fill_with(),
    "web_agent_site": _fill_with(),
    "web_agent_site.utils": _fill_with(DEFAULT_FILE_PATH="official", DEBUG_PROD_SIZE=None),
    "scienceworld": _lead_to("scienceworld"),
    **dict.fromkeys(
        ("textworld", "textworld.core", "textworld.gym", "textworld.envs.wrappers"), _lead_to("textworld")
    ),
    **dict.fromkeys(("textworld.agents", "textworld.envs"), _fill_with()),
}
"""The modules around those, for a Python in which upstream is not installed."""
_REDIRECTED = {"textworld": ("start",), "textworld.gym": ("register_game", "register_games", "make")}
"""Where TextWorld is installed, only these go to the drop-in, which hands back any game but ALFWorld's."""


class _Redirecting(Loader):
    def __init__(self, loader: Any, names: Sequence[str]) -> None:
        self._loader, self._names = loader, names

    def exec_module(self, module: ModuleType) -> None:
        # What reads a package's files looks for them through its loader.
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        vars(module).update({name: partial(_call_textworlds_drop_in, name) for name in self._names})


def _call_textworlds_drop_in(function: str, /, *arguments: object, **keywords: object) -> object:
    return getattr(_load_drop_in("textworld", ""), function)(*arguments, **keywords)


class _StandIn(Loader):
    def __init__(self, fill: Callable[[ModuleType], None]) -> None:
        self._fill = fill

    def exec_module(self, module: ModuleType) -> None:
        self._fill(module)


class _Finder(MetaPathFinder):
    """A finder, unlike an entry in `sys.modules`, also answers `importlib.reload`."""

    def __init__(self, recorder: Any) -> None:
        self._recorder = recorder

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for name, world in _REPLACED.items():
            if f".{fullname}".endswith(f".{name}") and not fullname.startswith("taskperturb_envs."):
                if self._recorder and (copy := PathFinder.find_spec(fullname, path)) and copy.origin:
                    self._recorder.note_replaced(copy.origin)
                return ModuleSpec(fullname, _StandIn(_lead_to(world)), is_package=True)
        fill = _IF_MISSING.get(
            fullname[len("webshop.") :] if fullname.startswith("webshop.web_") else fullname
        )
        if fill is None:
            return None
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(fullname, path, target)
            # A folder of data that is named after a world would pass for a namespace package.
            if spec and (spec.origin or fullname not in ("alfworld", "scienceworld", "textworld")):
                if fullname in _REDIRECTED:
                    spec.loader = _Redirecting(spec.loader, _REDIRECTED[fullname])
                return spec
        return ModuleSpec(fullname, _StandIn(fill), is_package=True)


def _run_hidden_sitecustomize() -> None:
    """Run the `sitecustomize` of the script's own Python, which this file hides."""
    others = [folder for folder in sys.path if Path(folder).absolute() != Path(__file__).parent]
    if (spec := PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def _watch_files() -> Any:
    """Begin to record the files that this process opens, and return the recorder, if a pass is under way."""
    # A Python this old cannot import the drop-ins either, and the finder tells it so.
    if not hasattr(sys, "addaudithook"):
        return None
    source = Path(__file__).parents[2] / "runs" / "script" / "opened.py"
    spec = spec_from_file_location("taskperturb_envs.runs.script.opened", source)
    assert spec and spec.loader
    opened = module_from_spec(spec)
    spec.loader.exec_module(opened)
    if not (record := os.environ.get(opened.RECORD_VARIABLE)):
        return None
    recorder = opened.FileRecorder(Path(record))
    sys.addaudithook(recorder.audit)
    return recorder


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Finder(_watch_files()))
    _run_hidden_sitecustomize()
