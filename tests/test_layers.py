"""Starting is light, and the import contracts that CI runs can fail."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support import need_module

ROOT = Path(__file__).parent.parent
LINT = "import sys, importlinter.cli as c; sys.exit(c.lint_imports(no_cache=True))"
SLOW = {"torch", "ray", "textworld", "py4j", "hypothesis", "jinja2", "requests", "tqdm", "filelock"}


def test_no_class_name_means_two_things():
    sources = (path.read_text(encoding="utf-8") for path in ROOT.glob("taskperturb_envs/**/*.py"))
    names = Counter(name for source in sources for name in re.findall(r"^class (\w+)", source, re.MULTILINE))
    # Upstream's WebShop and its fork both have this one.
    assert [name for name, count in names.items() if count > 1] == ["WebAgentTextEnv"]


def test_starting_loads_no_slow_library():
    code = "import sys, taskperturb_envs.cli.main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True
    ).stdout.split()
    assert "gymnasium" in loaded and SLOW.intersection(loaded) == set()


@pytest.mark.parametrize(
    ("planted", "imported", "complaint"),
    [
        ("core/planted.py", "envs.env", "core is not allowed to import taskperturb_envs.envs"),
        ("worlds/webshop/planted.py", "worlds.alfworld.goals", "webshop is not allowed to import"),
        ("planted.py", "core.task", "not listed as layers"),
    ],
)
def test_a_planted_import_is_named(tmp_path, planted, imported, complaint):
    need_module("importlinter", "dev")
    package = shutil.copytree(
        ROOT / "taskperturb_envs", tmp_path / "taskperturb_envs", ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (package / planted).write_text(f"def late():\n    import taskperturb_envs.{imported}\n")
    wide = os.environ | {"COLUMNS": "200"}
    result = subprocess.run(
        [sys.executable, "-c", LINT], cwd=tmp_path, env=wide, capture_output=True, text=True
    )
    assert result.returncode == 1 and "1 kept, 1 broken" in result.stdout and complaint in result.stdout
