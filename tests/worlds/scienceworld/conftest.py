from weakref import WeakSet

import gymnasium as gym
import pytest

from tests.support import need_module
from tests.worlds.scienceworld.support import ENV_ID


@pytest.fixture(scope="package", autouse=True)
def simulator_installed():
    need_module("scienceworld", "scienceworld")


@pytest.fixture(scope="package")
def env(simulator_installed):
    """One JVM for every test that does not end it."""
    with gym.make(ENV_ID, split="all", details="room,inventory,raw_score,moves", on_ask="answer") as env:
        yield env


@pytest.fixture
def own_jvms(monkeypatch):
    """Keep the environments of a test that ends JVMs apart from all others."""
    monkeypatch.setattr("taskperturb_envs.worlds.scienceworld.simulation.pool._hosts", WeakSet())
