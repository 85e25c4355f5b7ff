"""The demonstrators' thoughts are many, and name only what has been read."""

import ast
import inspect
import re
from collections import Counter
from contextlib import closing, suppress

import pytest

from examples.custom_world import Belfry
from taskperturb_envs.core import reasons
from taskperturb_envs.core.errors import NoSolution, NoValidPerturbation
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.core.words import words
from taskperturb_envs.envs.registration import make
from taskperturb_envs.episodes.labels import demonstrate
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.worlds.alfworld import reasons as alfworld
from taskperturb_envs.worlds.alfworld.world import ALFWorld
from taskperturb_envs.worlds.scienceworld import reasons as scienceworld
from taskperturb_envs.worlds.webshop import reasons as webshop
from tests.support import need_module

THINGS = re.compile(r"\b[a-z]+ \d+\b(?! places?\b)")


def phrasing(module):
    """The words that a module's sentences have whatever the episode."""
    nodes = (node for source in (module, reasons) for node in ast.walk(ast.parse(inspect.getsource(source))))
    return {"an", "hot", "examine", "places", "times"}.union(
        *(
            words(node.value)
            for node in nodes
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
        )
    )


def thoughts(name, arguments, task_ids=None, tasks=0, perturbations=(None, "swap")):
    """Each thought of each demonstrated win, with all the text that was read before it."""
    found = []
    with closing(make(name, arguments)) as env:
        world = env.world
        for task_id in task_ids or list(world.sample(derive_rng(0)))[:tasks]:
            for perturbation in perturbations:
                with suppress(NoSolution, NoValidPerturbation):
                    won = demonstrate(Rollout(env, env.settle(0, task_id, perturbation)))
                    goal, first = won.task.goal, won.observations[0]
                    steps, read = list(zip(won.observations, won.actions, strict=False)), first["task"]
                    for number, (seen, action) in enumerate(steps):
                        read += "\n" + seen["text"]
                        found.append((world.reason(goal, seen, steps[:number], action), read.lower()))
    return found


def check(found, module):
    assert len(found) > 50
    assert max(Counter(thought for thought, _ in found).values()) <= 0.05 * len(found)
    fixed = phrasing(module)
    for thought, read in found:
        assert "\n" not in thought
        assert not {word for word in words(thought) if not word.isdigit()} - fixed - set(words(read)), thought


@pytest.mark.parametrize("data", ["builtin", "alfworld-train", "alfworld"])
def test_alfworld_names_no_thing_or_place_before_it_is_seen(real_data, data):
    arguments = {} if data == "builtin" else {"data": real_data(data)}
    found = thoughts("alfworld", arguments | {"split": "train" if "train" in data else "test"}, tasks=30)
    check(found, alfworld)
    for thought, read in found:
        assert all(thing in read for thing in THINGS.findall(thought.lower())), thought
        for held in re.findall(r"I hold (\w+ \d+)", thought):
            assert re.findall(r"you (pick up|put|move) the (\w+ \d+)", read)[-1] == ("pick up", held)
        for thing, place in re.findall(r"I (?:see|saw) (\w+ \d+) at (\w+ \d+)", thought):
            assert re.search(rf"the {place}\b.* you see .*\b{thing}\b|the {thing} \S+ the {place}\b", read)


def test_alfworld_says_what_it_seeks_what_it_holds_and_what_comes_next():
    world = ALFWorld(split="train")
    task_id = next(each for each in world.task_ids if each.startswith("pick_heat"))
    goal = world.load(task_id, 0).goal
    said = [
        thought for thought, _ in thoughts("alfworld", {"split": "train"}, [task_id], perturbations=[None])
    ]
    assert all(f"hot {goal['object']} to" in thought and goal["target"] in thought for thought in said)
    assert "My hands are empty. I have looked nowhere yet" in said[0]
    assert any("have not heated it yet, so I heat it with microwave 1" in thought for thought in said)
    assert "which I have heated" in said[-1] and said[-1].endswith("so I put it there.")


@pytest.mark.parametrize("arguments", [{"split": "train", "page_format": "text_rich"}, {"goals": "human"}])
def test_webshop_names_no_product_or_option_before_its_page(real_data, arguments):
    check(thoughts("webshop", {"data": real_data("webshop"), **arguments}, tasks=40), webshop)


def test_scienceworld_leaves_unnamed_what_only_its_script_knows():
    need_module("scienceworld", "scienceworld")
    task_ids = ["boil/0", "power-component/0", "chemistry-mix/0"]
    found = thoughts("scienceworld", {"split": "train"}, task_ids, perturbations=[None])
    check(found, scienceworld)
    # The script takes the metal pot from a cupboard that it has opened, but has not looked into.
    (hidden, read), (held, _) = found[5:7]
    assert "metal pot" not in read and "pot" not in hidden
    assert held.startswith(
        "I need to boil water. I am in the kitchen and hold the thermometer and the metal pot"
    )


def test_a_users_world_gives_its_task_and_its_progress_as_the_reason():
    world = Belfry()
    task = world.load("brown", 0)
    seen = {"task": task.text, "text": "", "actions": ()}
    said = world.reason(task.goal, seen, [(seen, "wait")], "ring brown")
    assert (
        said
        == f'My task is "{task.text}". My last action, number 1, was "wait", and next comes "ring brown".'
    )
