import gc

import pytest

from tests.training import small


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """The trainer collects garbage as it starts, and walking all of Transformers takes most of a tiny run."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small.save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Its large weights make it far more sensitive than `model` on some rows, and less on others."""
    return small.save_model(tmp_path_factory.mktemp("reference"), initializer_range=0.5)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return small.write_pairs(tmp_path_factory.mktemp("pairs"), small.rows())
