import pytest
from numpy.random import default_rng
from rapidfuzz.distance import Levenshtein

from taskperturb_envs.datasets.nearest import NearestTasks, with_task


@pytest.mark.parametrize("at_once", [False, True])
def test_the_nearest_are_those_that_comparing_every_task_of_the_world_finds(at_once):
    rng, words = default_rng(0), ["put", "cool", "heat", "a", "mug", "bread", "in", "sink", "the fridge"]
    texts = sorted({" ".join(rng.choice(words, rng.integers(2, 7))) for _ in range(400)})
    nearest = NearestTasks([("a", text) for text in texts] + [("b", text + "s") for text in texts])
    if at_once:
        nearest.find_all()
    for task in [*texts[::9], "a task that is not among them"]:
        others = sorted(set(texts) - {task}, key=lambda text: (Levenshtein.distance(task, text), text))
        assert nearest.of("a", task) == others[:10]
    assert {nearest.draw("a", texts[0], rng) for _ in range(200)} == set(nearest.of("a", texts[0]))


def test_a_task_is_never_replaced_by_its_own_words():
    nearest = NearestTasks([("a", "Cool a mug."), ("a", "cool a  mug"), ("a", "heat a mug"), ("b", "wait")])
    assert nearest.of("a", "cool a mug") == ["heat a mug"]
    assert nearest.draw("b", "wait", default_rng(0)) is None
    assert nearest.of("unknown", "wait") == []


def test_a_replacement_stands_wherever_the_task_did_but_in_the_models_replies():
    assert (
        with_task("Task: a mug. A page: a mug, a mugger", "a mug", r"\1") == r"Task: \1. A page: \1, a mugger"
    )
    said = [{"role": role, "content": "(a mug)"} for role in ("system", "user", "assistant", "user")]
    assert [m["content"] for m in with_task(said, "a mug", "tea")] == ["(tea)", "(tea)", "(a mug)", "(tea)"]
