import os
from functools import cache, partial

import gymnasium as gym
import pytest
from hypothesis import HealthCheck, settings

import tests.toy  # noqa: F401  (registers the world "belfry")
from tests.archives import provide
from tests.cases import CASES
from tests.support import SMALL_MODEL, need_module

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


# No library reports on the tests, and no test finds the model server of whoever runs them.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0", SE_AVOID_STATS="true", SE_OFFLINE="true"
)
# Threads that spin while they wait make torch many times slower on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")
for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "RAY_ADDRESS"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def no_user_data(tmp_path_factory):
    """Hide the data and cache folders of whoever runs the tests from the code under test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALFWORLD_DATA", str(tmp_path_factory.mktemp("alfworld-data")))
        patch.setenv("TASKPERTURB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """Return the folder of the real data of a name, which is prepared once. See `tests/archives.py`."""
    return cache(partial(provide, root=tmp_path_factory.mktemp("real")))


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case.name)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def keywords(case, real_data):
    return case.keywords(real_data)


@pytest.fixture(scope="module")
def env(case, keywords):
    """One environment for a module's tests, which pin their perturbation on each reset."""
    with gym.make(case.env_id, **keywords) as env:
        yield env


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The real model's tokenizer on two random layers, for tests of arithmetic that need many passes."""
    need_module("transformers", "hf")
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("tiny")
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=1024,
        initializer_range=0.3,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
