import json
from functools import cache

import pytest

from tests.worlds.webshop.support import make


@pytest.fixture(scope="session")
def shop(real_data):
    """The folder of the real 1,000 products."""
    return str(real_data("webshop"))


@pytest.fixture(scope="session")
def recorded(real_data):
    """Read a recording of the real WebShop."""

    @cache
    def read(name):
        text = (real_data("webshop-recorded") / name).read_text(encoding="utf-8")
        return (
            list(map(json.loads, text.strip().split("\n"))) if name.endswith(".jsonl") else json.loads(text)
        )

    return read


@pytest.fixture(scope="session")
def real(shop):
    return make(data=shop, split="all")


@pytest.fixture(scope="session")
def human(shop):
    return make(data=shop, goals="human")


@pytest.fixture(scope="session")
def builtin():
    return make()


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty cache."""
    monkeypatch.setenv("TASKPERTURB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
