"""The kinds that people would write: keywords alone, a vague phrase, and two values that conflict."""

import re
from collections import Counter
from itertools import product

import gymnasium as gym
import pytest

from taskperturb_envs import NoValidPerturbation, diagnose, generate_pairs
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.words import words
from taskperturb_envs.perturbations import kinds
from taskperturb_envs.perturbations.selection import Selection
from taskperturb_envs.testing import Violation, check_perturbation, check_world
from taskperturb_envs.worlds.webshop import unclear
from tests.support import need_module, pinned, play, stored_rows, valid_forms
from tests.toy import Bells, bells

ALFWORLD, WEBSHOP = "TaskPerturb/ALFWorld-v0", "TaskPerturb/WebShop-v0"
NAMED = ["corrupt.vague", "corrupt.conflict", "reword.terse"]


def some_tasks(env, count):
    return derive_rng(0).permutation(env.unwrapped.task_ids)[:count].tolist()


def added(info):
    return list((Counter(words(info["shown_task"])) - Counter(words(info["original_task"]))).elements())


@pytest.mark.parametrize(
    ("env_id", "archive", "arguments"),
    [(ALFWORLD, "alfworld", {}), (WEBSHOP, "webshop", {}), (WEBSHOP, "webshop", {"goals": "human"})],
)
def test_they_keep_every_rule_on_real_tasks(real_data, env_id, archive, arguments):
    env = gym.make(env_id, data=real_data(archive), **arguments)
    for kind in NAMED:
        checked = [
            check_world(env, perturbation=kind, task_id=task_id, seed=seed)
            for seed, task_id in enumerate(some_tasks(env, 13))
        ]
        assert sum(each.valid for each in checked) >= 4 and not any(each.unverified for each in checked)


def test_they_keep_every_rule_in_scienceworld():
    need_module("scienceworld", "scienceworld")
    assert check_perturbation(NAMED, "scienceworld", task_id="lifespan-longest-lived/100") == (3, 0, 0)


def test_no_family_draws_them():
    drawn = {kind.name for kind in Selection.parse(["swap", "corrupt", "reword"]).kinds}
    assert set(kinds.KINDS) - drawn == set(NAMED)


def test_a_terse_alfworld_task_is_its_verb_and_its_slots():
    env = gym.make(ALFWORLD)
    for observation, _ in valid_forms(env, "reword.terse", some_tasks(env, 40), at_least=40):
        values = list(env.unwrapped.episode.original_task.slots.values())
        assert observation["task"].split() in (values, ["put", *values], ["examine", *values])


def test_a_terse_instruction_keeps_what_could_matter():
    text = "i need a vitamin a cream that is not oily, for ages 8 to 10, and price lower than 20.00 dollars"
    (new,) = unclear.terse(Task(Goal.of("human"), text))
    assert new.text == "vitamin a cream not oily ages 8 to 10 under 20.00 dollars"


@pytest.mark.parametrize("env_id", [ALFWORLD, WEBSHOP])
def test_a_vague_task_fits_another_that_can_be_done(env_id):
    env, lost = gym.make(env_id), Counter()
    base = env.unwrapped
    for observation, _ in valid_forms(env, "corrupt.vague", some_tasks(env, 60), at_least=55):
        task, said = base.episode.original_task, f" {' '.join(words(observation['task']))} "
        names = base.world.names(task.goal)
        (slot,) = (s for s in names if not any(f" {' '.join(words(name))} " in said for name in names[s]))
        other = next(goal for goal in base.world.completions(task.goal, [slot]) if goal != task.goal)
        assert base.world.solve(other) != base.world.solve(task.goal)
        assert not re.search(r"\b(a|an|some|the) (the|something|that|my|a)\b", observation["task"])
        lost[slot.split()[0]] += 1
    assert len(lost) >= 2


def test_no_alfworld_solution_meets_both_values_and_their_order_tells_nothing():
    env, first, slots = gym.make(ALFWORLD), Counter(), Counter()
    base, spoken = env.unwrapped, {"heat": "hot", "cool": "cold"}
    for observation, info in valid_forms(env, "corrupt.conflict", some_tasks(env, 90), at_least=50):
        goal, text = base.episode.original_task.goal, observation["task"]
        slot = "action" if "that is both" in text else "target"
        values = re.search(r"both (?:[io]n the )?(\w+) and (?:[io]n the )?(\w+)", text).groups()
        place = values.index(spoken.get(goal[slot], goal[slot]))
        other = goal.with_slot(
            slot, {"hot": "heat", "cold": "cool"}.get(values[1 - place], values[1 - place])
        )
        for one, two in ((goal, other), (other, goal)):
            won, also = base.world.rehearse(base.world.solve(one), [one, two])
            assert won and also is None
        # The folder's name, which drop-ins show, must not settle the conflict.
        folder = base.world.folder_name(base.episode.shown_task, "corrupt")
        assert goal[slot] not in folder.lower().replace("_", "-").split("-"), info
        first[place] += 1
        slots[slot] += 1
    assert min(first[0], first[1]) >= 15 and min(slots["action"], slots["target"]) >= 10


def test_cooling_a_hot_thing_leaves_it_hot_no_more():
    env = gym.make(ALFWORLD)
    world = env.unwrapped.world
    task_id = next(each for each in world.task_ids if "heat" in each and "Fridge" not in each)
    goal = world.load(task_id, 0).goal
    *before, go, put = world.solve(goal)
    thing = re.search(r"(\w+ \d+)", put)[1]
    cooled = [*before, "go to fridge 1", f"cool {thing} with fridge 1", go, put]
    assert world.rehearse(cooled, [goal, goal.with_slot("action", "cool")]) == (None, len(cooled))


def test_the_product_has_only_one_of_a_conflicts_values(real_data):
    env, slots = gym.make(WEBSHOP, data=real_data("webshop")), Counter()
    base = env.unwrapped
    for _, info in valid_forms(env, "corrupt.conflict", some_tasks(env, 80), at_least=70):
        original, shown = base.episode.original_task, base.episode.shown_task
        (slot,) = (slot for slot in original.slots if original.mentions(slot) != shown.mentions(slot))
        values = re.sub(r"^both |\ball | for the same item$", "", shown.mentions(slot)[0]).split(" and ")
        (other,) = set(values) - {original.goal[slot]}
        bought = base.world._product
        if slot.startswith("option"):
            # One value of a group is chosen at a time.
            assert set(values) <= set(bought.options[slot.removeprefix("option ")])
        else:
            assert other not in f"{bought.indexed_text()} {bought.attributes}", info
        slots[slot.split()[0]] += 1
    assert min(slots["option"], slots["attribute"]) >= 10


@pytest.mark.parametrize(
    ("group", "one", "other", "due"),
    [
        ("size", "small", "x-large", True),
        ("size", "8", "8.5", True),
        ("size", "50ml", "250ml", True),
        ("color", "black", "white", True),
        ("size", "2x-large", "xx-large", False),
        ("size", "2 pack", "8 ounce", False),
        ("size", "7-8", "8-9", False),
        ("size", "12x18 inch", "18x12 inch", False),
        ("size", "large", "large tall", False),
        ("color", "navy", "blue", False),
        ("fit type", "men", "women", False),
        ("flavor", "lemon", "ginger", False),
    ],
)
def test_which_options_exclude_each_other(group, one, other, due):
    assert unclear.exclude(group, one, other) == unclear.exclude(group, other, one) == due


class Torn(Bells):
    joint = "{} and {}"

    def rivals(self, goal):
        return [goal.with_slot("colour", colour) for colour in self.colours if colour != goal["colour"]]

    def proposals(self, task, kind, rng):
        pairs = product([task.goal], self.rivals(task.goal))
        return [task.with_mentions("colour", self.joint.format(a["colour"], b["colour"])) for a, b in pairs]


class OneValue(Torn):
    joint = "{} and shiny"


class RingsBoth(Torn):
    def solve(self, goal):
        return ("shake",)


def test_a_users_world_gets_conflicts_from_its_rivals_and_asking_is_right():
    assert check_perturbation("corrupt.conflict", Torn, max_examples=4).valid == 2
    env = bells(Torn)
    assert "yellow and purple" in pinned(env, "yellow", "corrupt.conflict")[0]["task"]
    assert play(env, env.unwrapped.solution())[-1].info["outcome"] == "asked"


def test_a_false_conflict_is_refused_and_validation_finds_it_by_itself(monkeypatch):
    with pytest.raises(NoValidPerturbation, match="no slot two values"):
        pinned(bells(OneValue), "yellow", "corrupt.conflict")
    monkeypatch.setattr(kinds, "check_conflict", lambda *arguments: None)
    for world, message in ((OneValue, "adds no value"), (RingsBoth, "does all that")):
        with pytest.raises(Violation, match=f"'unanswerable'.*{message}"):
            check_perturbation("corrupt.conflict", world, task_id="yellow")


def test_keywords_can_be_held_out(tmp_path):
    settings = {"perturbation": NAMED, "holdout": "instruction=reword.terse", "episodes": 8}
    path = generate_pairs(**settings, swapped_episodes=0, out=tmp_path)
    assert {row["kind"] for row in stored_rows(tmp_path, path.name)} == set(NAMED[:2])
    rows = diagnose("expert", **settings, side="held")["rows"]
    assert [row["pairs"] for row in rows] == [0, 0, 8] and rows[2]["shown_success"] == 1
