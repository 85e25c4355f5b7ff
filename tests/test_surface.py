"""What is public: its types say what results hold, and the commands are the Python calls."""

import ast
import json
import pkgutil
import re
import types
import typing
from pathlib import Path

import gymnasium as gym
import msgspec
import pytest
from typing_extensions import get_type_hints, is_typeddict

import taskperturb_envs as package
from taskperturb_envs import extending
from taskperturb_envs.cli.commands import COMMANDS
from taskperturb_envs.datasets.stored import Demonstration
from tests.support import stored_rows

ROOT = Path(__file__).parent.parent
PUBLIC = {
    "",
    ".analysis",
    ".extending",
    ".testing",
    ".training",
    ".training.grpo",
    ".training.pair_loss",
    ".worlds.alfworld",
    ".worlds.webshop",
}
NEEDS_TORCH = {".training.grpo", ".training.pair_loss"}
USERS_CODE = sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("docs/**/*.md"), ROOT / "README.md"])


def check_type(value, kind):
    """msgspec checks the values and the required keys, and passes over keys that a type lacks."""
    msgspec.convert(value, kind)
    assert list(strange_keys(value, kind)) == []


def strange_keys(value, kind):
    if is_typeddict(kind) and value is not None:
        hints = get_type_hints(kind)
        for key, item in value.items():
            yield from strange_keys(item, hints[key]) if key in hints else [key]
    elif typing.get_origin(kind) in (typing.Union, types.UnionType):
        yield from strange_keys(value, typing.get_args(kind)[0])
    elif typing.get_origin(kind) in (list, dict) and value:
        for item in value.values() if isinstance(value, dict) else value:
            yield from strange_keys(item, typing.get_args(kind)[-1])


def test_every_result_is_of_its_type(tmp_path):
    observation, info = gym.make("TaskPerturb/ALFWorld-v0", perturbation="swap").reset(seed=0)
    asked = {"perturbation": ["swap.action", "corrupt"], "episodes": 6}
    path = package.generate_pairs(out=tmp_path / "c", holdout="task", **asked)
    for value, kind in [
        (observation, package.Observation),
        (info, package.Info),
        (package.diagnose("memorizer", out=tmp_path / "a", **asked), package.Summary),
        (package.probe("memorizer", out=tmp_path / "b", **asked), package.ProbeSummary),
        (package.validate(**asked), package.Validation),
        (stored_rows(tmp_path / "a"), list[package.Pair]),
        (stored_rows(tmp_path / "b", "probes.jsonl"), list[package.ProbePair]),
        (stored_rows(tmp_path / "c", "episodes.jsonl"), list[Demonstration]),
        (stored_rows(tmp_path / "c", path.name), list[package.ExampleRow]),
        (json.loads((tmp_path / "c/summary.json").read_bytes()), package.PairsSummary),
        *((json.loads((tmp_path / name / "manifest.json").read_bytes()), package.Manifest) for name in "abc"),
    ]:
        check_type(value, kind)
    with pytest.raises(AssertionError):
        check_type({**info, "new": 1}, package.Info)


def test_every_command_is_a_call_at_the_top_level():
    assert {command.call for command in COMMANDS.values()} <= {
        getattr(package, name) for name in package.__all__
    }


def test_every_public_name_and_every_method_of_a_world_is_documented():
    public = [getattr(module, name) for module in (package, extending) for name in module.__all__]
    members = [
        member
        for role in extending.World.__mro__[:-2]
        for name, member in vars(role).items()
        if name[0] != "_"
    ]
    documented = (
        member for member in (*public, *members) if isinstance(member, type | types.FunctionType | property)
    )
    assert [member for member in documented if not member.__doc__] == []


@pytest.mark.parametrize(
    "path",
    USERS_CODE,
    ids=lambda path: path.name,
)
def test_examples_import_only_public_modules(path):
    used = set(
        re.findall(
            r"^\s*from taskperturb_envs([\w.]*) import", path.read_text(encoding="utf-8"), re.MULTILINE
        )
    )
    assert {module for module in used if not module.startswith(".compat")} <= PUBLIC


def test_the_api_page_has_every_public_name_and_every_name_that_the_manual_imports():
    page = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^::: (.*)", page, re.MULTILINE))
    names = set()
    for module in {*PUBLIC, ".compat.verl_agent"} - NEEDS_TORCH:
        exported = pkgutil.resolve_name(f"taskperturb_envs{module}").__all__
        names |= {f"taskperturb_envs{module}.{name}" for name in exported if name != "__version__"}
    for path in USERS_CODE:
        text = path.read_text(encoding="utf-8")
        for module, imported in re.findall(r"from (taskperturb_envs[\w.]*) import \(?([\w, ]+)", text):
            names |= {f"{module}.{name.split()[0]}" for name in imported.split(",")}

    def is_shown(name):
        """A name is listed as it is imported, by where it is defined, or with its whole module."""
        if name in listed:
            return True
        value = pkgutil.resolve_name(":".join(name.rsplit(".", 1)))
        defined = f"{value.__module__}.{value.__name__}"
        return bool(listed & {value.__module__, defined, f"taskperturb_envs.{value.__name__}"})

    assert {
        "taskperturb_envs.worlds.alfworld.explorer",
        "taskperturb_envs.compat.webshop.WebAgentTextEnv",
    } < names
    assert sorted(name for name in names if not is_shown(name)) == []


def test_no_cached_function_is_declared_to_return_a_mutable_value():
    cached = {
        f"{path.name}:{node.name}": ast.unparse(node.returns)
        for path in ROOT.glob("taskperturb_envs/**/*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.FunctionDef)
        and any(re.match(r"(lru_)?cache\b", ast.unparse(mark)) for mark in node.decorator_list)
    }
    assert cached and [name for name, kind in cached.items() if re.search(r"\b(list|dict|set)\[", kind)] == []
