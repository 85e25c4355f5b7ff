"""The checks pass what is valid, and catch and name each planted fault."""

import pickle
import random
import re
from pathlib import Path

import gymnasium as gym
import pytest

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.perturbations import validity
from taskperturb_envs.perturbations.kinds import KINDS
from taskperturb_envs.testing import Violation, check_perturbation, check_world
from taskperturb_envs.validation.findings import RULES
from tests.testing.faults import PERTURBATIONS, WORLDS, LeaksLater, Mine, refuse, swapped
from tests.toy import Bells, bells

ALFWORLD = "TaskPerturb/ALFWorld-v0"


def violation_of(check, *arguments, **keywords):
    with pytest.raises(Violation) as caught:
        check(*arguments, **keywords)
    return caught.value


def pasted(violation):
    return eval(f"dict({str(violation).rpartition('add to the call: ')[2]})")


@pytest.mark.parametrize("fault", PERTURBATIONS)
def test_a_faulty_perturbation_is_named_with_its_rule(fault):
    rule, family, change = PERTURBATIONS[fault]
    state = random.getstate()
    violation = violation_of(check_perturbation, Mine(family, change), Bells, max_examples=10)
    assert (violation.rule, violation.perturbation) == (rule, "mine")
    assert f"'mine', the rule {rule!r}" in str(violation)
    assert random.getstate() == state
    if rule != "applies":
        assert violation_of(check_perturbation, Mine(family, change), Bells, **pasted(violation)).rule == rule


@pytest.mark.parametrize("world", WORLDS)
def test_a_faulty_world_is_named_with_its_rule(world):
    violation = violation_of(check_world, world)
    assert violation.rule == WORLDS[world]
    assert violation_of(check_world, world, **pasted(violation)).rule == WORLDS[world]


def test_every_rule_has_a_planted_fault_and_is_in_the_manual():
    assert {rule for rule, *_ in PERTURBATIONS.values()} | set(WORLDS.values()) == set(RULES)
    manual = Path(__file__).parents[2].joinpath("docs/explanation/validity.md").read_text(encoding="utf-8")
    assert [rule for rule in RULES if f"| `{rule}` |" not in manual] == []


def test_a_failure_shrinks_to_the_one_action_that_shows_it():
    violation = violation_of(check_world, LeaksLater)
    assert (violation.task_id, violation.seed, violation.actions) == ("yellow", 0, ["wait", "help"])
    assert str(pickle.loads(pickle.dumps(violation))) == str(violation)


def test_the_checks_do_not_lean_on_the_environments_own_rules(monkeypatch):
    """With those rules gone, the built-in kinds offer their first candidate, valid or not."""
    monkeypatch.setitem(validity.RULES, "corrupt", lambda original, new, world: None)
    assert (
        violation_of(check_perturbation, "corrupt.blank", Bells, colours=("yellow",)).rule == "unanswerable"
    )


def test_a_world_on_which_no_swap_is_valid_does_not_pass():
    violation = violation_of(check_world, Bells, colours=("yellow",), max_examples=2)
    assert (violation.rule, violation.perturbation) == ("applies", "swap")


@pytest.mark.parametrize(("perturbation", "unsupported"), [("none", {}), (None, dict.fromkeys(KINDS, "no"))])
def test_a_world_that_refuses_every_task_does_not_pass_unperturbed(perturbation, unsupported):
    world = type("Closed", (Bells,), {"load": lambda *arguments: refuse(None), "unsupported": unsupported})
    violation = violation_of(check_world, world, perturbation=perturbation, max_examples=2)
    assert (violation.rule, violation.perturbation) == ("applies", "none")


def test_a_pinned_task_may_be_refused_and_is_counted_so():
    """To refuse the task is one way to mend a violation, after which its pasted call must pass."""
    assert check_perturbation(Mine("swap", refuse), Bells, task_id="yellow") == (0, 0, 1)


def test_faults_on_some_of_a_real_worlds_tasks_are_found():
    def drop_count(task):
        return task.with_text(task.text.replace("two ", "").upper())

    violation = violation_of(check_perturbation, Mine("reword", drop_count), ALFWORLD, split="valid")
    assert (violation.rule, violation.task_id[:8]) == ("slots-recoverable", "pick_two")

    def two_slots(task):
        if "target" not in task.slots:
            refuse(task)
        return task.with_slot("object", "mug").with_slot("target", "shelf")

    pins = {"task_id": "pick_heat_then_place_in_recep-kitchen-000/trial_0"}
    assert violation_of(check_perturbation, Mine("swap", two_slots), **pins).rule == "one-slot"


def test_a_made_environment_is_played_through_its_wrappers():
    class Chatty(gym.Wrapper):
        def step(self, action):
            observation, *rest, info = self.env.step(action)
            note = info["original_task"] if action.startswith("take") else ""
            return observation | {"text": observation["text"] + note}, *rest, info

    with Chatty(gym.make(ALFWORLD)) as env:
        violation = violation_of(check_perturbation, "swap", env, max_examples=3)
    assert (violation.rule, violation.actions[-1].split()[0]) == ("no-leak", "take")


@pytest.mark.parametrize("keywords", [{}, {"on_ask": "answer", "reward": "binary", "severity": 1}])
def test_a_sound_world_passes(keywords):
    assert check_world(bells(**keywords), max_examples=20) == (16, 0, 10)


def test_free_text_is_unverified_and_counted_apart(tmp_path):
    file = tmp_path / "mine.csv"
    file.write_text(
        "task_id,family,text\nyellow,reword,never ring yellow\nyellow,swap,sound the purple one\n"
    )
    marked = Mine("swap", swapped)
    free = Mine("reword", lambda task: task.with_text(f"Please {task.text}"), "free")
    assert check_perturbation([marked, free, file], Bells, max_examples=10) == (2, 4, 2)

    file.write_text("task_id,family,text\nyellow,reword,ring it\n")
    violation = violation_of(check_perturbation, file, Bells)
    assert violation.rule == "accepted" and "line 2: the colour cannot be recovered" in str(violation)


def test_a_perturbation_for_one_task_in_many_is_looked_for():
    def rarely(task):
        return task.with_text(task.text.upper()) if task.slots["colour"] == "c17" else refuse(task)

    colours = [f"c{number}" for number in range(20)]
    assert check_perturbation(Mine("reword", rarely), Bells, colours=colours, max_examples=1).valid == 1


def test_a_crash_keeps_its_traceback():
    violation = violation_of(check_perturbation, Mine("swap", lambda task: 1 / 0), Bells)
    assert isinstance(violation.__cause__.__cause__, ZeroDivisionError)
    assert re.search("'mine' raised ZeroDivisionError.*task is yellow.*seed is 0", str(violation))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (["swop"], {}, "Unknown perturbation 'swop'"),
        ([None], {}, "call check_world"),
        (["swap", "alfworl"], {}, "Unknown env 'alfworl'"),
        (["swap", "TaskPerturb/ALFWorl-v0"], {}, "Did you mean: `ALFWorld`"),
        (["swap", "CartPole-v1"], {}, "Expected one environment from"),
        (["swap", dict], {}, "not a subclass"),
        (["swap", bells()], {"split": "train"}, "pass split to gym.make"),
        (["swap", gym.make(ALFWORLD, max_episode_steps=3)], {}, "without max_episode_steps"),
        (["swap"], {"splitt": "train"}, "Unknown argument 'splitt'"),
        (["swap"], {"task_id": "nope"}, "Unknown task id"),
        (["swap"], {"max_examples": 0}, "at least 1"),
        (["swap"], {"actions": "look"}, "list of strings"),
    ],
)
def test_a_wrong_argument_is_no_violation(arguments, keywords, message):
    with pytest.raises(UsageError, match=message):
        check_perturbation(*arguments, **keywords)
