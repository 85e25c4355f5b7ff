from pathlib import Path

import pytest

from tests.compat.support import ROOT


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Work in an empty project, whose scripts can import this package."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.chdir(tmp_path)
    return Path()
