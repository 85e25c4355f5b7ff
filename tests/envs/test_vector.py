import gymnasium as gym
import pytest
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.spaces import AnyText


def test_spawned_workers_equal_one_process_through_autoreset():
    results = []
    for mode, extra in (("sync", {}), ("async", {"context": "spawn"})):
        envs = gym.make_vec("TaskPerturb/ALFWorld-v0", 2, mode, extra, perturbation="swap")
        try:
            first = envs.reset(seed=0)[0]
            results.append([first, *(envs.step(("ask[?]", "look"))[0] for _ in range(3))])
        finally:
            envs.close()
    assert results[0] == results[1]
    assert results[0][2]["task"][0] != results[0][0]["task"][0]


@pytest.mark.parametrize("text", ["", "\0 \n", "漢🙂", "\ud800", "x" * 500_000], ids=len)
def test_any_text_survives_shared_memory(text):
    memory = create_shared_memory(AnyText(), n=2)
    write_to_shared_memory(AnyText(), 1, "a longer earlier value", memory)
    write_to_shared_memory(AnyText(), 1, text, memory)
    assert tuple(read_from_shared_memory(AnyText(), memory, n=2)) == ("", text)


def test_text_too_long_for_shared_memory_is_refused_and_not_cut():
    with pytest.raises(UsageError, match='"shared_memory": False'):
        write_to_shared_memory(AnyText(), 0, "x" * 2**21, create_shared_memory(AnyText()))
