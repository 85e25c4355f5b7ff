"""Preparing happens once, and wholly or not at all."""

import inspect
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.worlds.webshop.catalogue import digests, indexing
from taskperturb_envs.worlds.webshop.data import open_store
from tests.worlds.webshop.support import FILES, PRODUCTS, edit, make, product, write_shop

OPEN = (
    "import sys\n"
    "from taskperturb_envs.worlds.webshop.data import open_store\n"
    "print(len(open_store(sys.argv[1], 'exact')))"
)


@pytest.fixture
def folder(tmp_path, cache_folder):
    return Path(write_shop(tmp_path / "shop", [product("A1"), product("B2")]))


def stores(cache_folder):
    return [path.name for path in cache_folder.glob("webshop/v*") if path.is_dir()]


def test_workers_that_start_at_once_prepare_once(shop, cache_folder):
    command = [sys.executable, "-c", OPEN, shop]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for _ in range(4)]
    outputs = [worker.communicate() for worker in workers]
    assert [out.strip() for out, _ in outputs] == [b"1000"] * 4
    assert sum(b"preparing" in err for _, err in outputs) == len(stores(cache_folder)) == 1


def test_the_data_folder_is_never_written_and_a_copy_shares_the_store(folder, cache_folder):
    before = {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())}
    store = open_store(folder, "exact")
    assert {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())} == before
    assert open_store(folder.rename(folder.with_name("moved")), "exact").folder == store.folder


def test_a_killed_preparation_leaves_nothing_that_looks_complete(folder, cache_folder):
    kill = (
        "import os; from taskperturb_envs.worlds.webshop.catalogue import preparing\n"
        "preparing._write_goals = lambda *arguments: os._exit(9)\n"
    )
    assert subprocess.run([sys.executable, "-c", kill + OPEN, folder], capture_output=True).returncode == 9
    (left,) = stores(cache_folder)
    assert left.endswith(".partial")
    assert len(open_store(folder, "exact")) == 2
    assert stores(cache_folder) == [left.removesuffix(".partial")]


@pytest.mark.parametrize(
    ("fault", "error"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), DataError)]
)
def test_a_failed_preparation_cleans_up(folder, cache_folder, monkeypatch, fault, error):
    def fail(self):
        raise fault

    monkeypatch.setattr(indexing.IndexWriter, "finish", fail)
    with pytest.raises(error):
        open_store(folder, "exact")
    assert stores(cache_folder) == []


@pytest.mark.parametrize("always_hashed", [0, digests.ALWAYS_HASHED_BYTES], ids=["large", "small"])
def test_a_change_is_noticed_even_with_the_same_size_and_time(folder, monkeypatch, always_hashed):
    monkeypatch.setattr(digests, "ALWAYS_HASHED_BYTES", always_hashed)
    path, status = folder / PRODUCTS, (folder / PRODUCTS).stat()
    fingerprint = make(data=folder).unwrapped.world.source.details["fingerprint"]
    edit(path, lambda items: items[0].update(pricing="$99.50"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert open_store(folder, "exact").find("A1").prices == [99.5]
    assert make(data=folder).unwrapped.world.source.details["fingerprint"] != fingerprint


def test_a_change_during_preparation_is_refused(folder, cache_folder, monkeypatch):
    def add(self, product):
        with (folder / PRODUCTS).open("a") as file:
            file.write(" ")

    monkeypatch.setattr(indexing.IndexWriter, "add", add)
    with pytest.raises(DataError, match="changed while it was being prepared"):
        open_store(folder, "exact")
    assert stores(cache_folder) == []


@pytest.mark.parametrize("name", ["store.json", "products.jsonl", "term_rows.npy", "synthetic_order.npy"])
def test_a_damaged_store_says_what_to_delete(folder, name):
    place = open_store(folder, "exact").folder
    (place / name).write_bytes((place / name).read_bytes()[:-4])
    with pytest.raises(DataError, match=f"{place.name} is damaged.*Delete"):
        make(data=folder)


@pytest.mark.parametrize("always_hashed", [0, digests.ALWAYS_HASHED_BYTES], ids=["large", "small"])
def test_one_changed_bit_in_any_file_of_a_store_is_noticed(folder, monkeypatch, always_hashed):
    monkeypatch.setattr(digests, "ALWAYS_HASHED_BYTES", always_hashed)
    paths = sorted(open_store(folder, "exact").folder.iterdir())
    assert len(paths) > 10
    for path in paths:
        whole = path.read_bytes()
        path.write_bytes(whole[:-8] + bytes([whole[-8] ^ 1]) + whole[-7:])
        with pytest.raises(DataError, match=r"is damaged .* has changed since it was written.*Delete"):
            open_store(folder, "exact")
        path.write_bytes(whole)
    assert len(open_store(folder, "exact")) == 2


def test_a_store_of_the_first_release_opens_and_is_checked_from_then_on(folder, caplog):
    place = open_store(folder, "exact").folder
    (place / "checksums.json").unlink()
    assert len(open_store(folder, "exact")) == len(open_store(folder, "exact")) == 2
    assert caplog.text.count("has no checksums") == 1
    (place / "products.jsonl").write_bytes((place / "products.jsonl").read_bytes().replace(b"12.5", b"99.5"))
    with pytest.raises(DataError, match=r"products\.jsonl has changed"):
        open_store(folder, "exact")


@pytest.mark.parametrize("name", FILES)
def test_json_that_is_nested_to_any_depth_gives_a_message(folder, name):
    """Just below Python's limit, the decoder takes what `repr` or the encoder then cannot."""
    room = sys.getrecursionlimit() - len(inspect.stack(0))
    for depth in (*range(room - 30, room), 100_000):
        nested = "[" * depth + "]" * depth
        (folder / name).write_text(f'[{{"asin": {nested}}}]' if name == PRODUCTS else f'{{"A1": {nested}}}')
        with pytest.raises(DataError, match=name):
            open_store(folder, "exact")


def test_an_unusable_cache_names_its_variable(folder, monkeypatch):
    monkeypatch.setenv("TASKPERTURB_CACHE", str(folder / PRODUCTS / "cache"))
    with pytest.raises(DataError, match="Set TASKPERTURB_CACHE"):
        make(data=folder)


def test_a_pickle_carries_no_catalogue(real):
    real.reset(seed=0)
    assert len(pickle.dumps(real)) < 20_000
