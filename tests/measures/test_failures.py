"""Why episodes did neither task, on agents that each fail in one way."""

import json
from random import Random

import pytest

from taskperturb_envs import agent, diagnose, report
from taskperturb_envs.measures.failures import failure_of
from taskperturb_envs.worlds.alfworld import explorer
from taskperturb_envs.worlds.alfworld.other_tasks import did_other_task


def pacer(observation, history):
    return [action for action in (history or [(observation,)])[0][0]["actions"] if "go" in action][
        len(history) % 2
    ]


def wanderer(observation, history, seed):
    return Random(seed).choice([action for action in observation["actions"] if action.startswith("go to")])


def mumbler(observation, history):
    return "fly away"


@agent
def quitter(env):
    env.reset()
    env.step("look")


def shopper(observation, history):
    actions = observation["actions"]
    return "search[<r>]" if not history else "click[buy now]" if history[1:] else actions[-1]


@pytest.mark.parametrize(
    ("policy", "env", "failure"),
    [
        (pacer, "alfworld", "looped"),
        (wanderer, "alfworld", "out_of_steps"),
        (mumbler, "alfworld", "rejected"),
        (quitter, "alfworld", "gave_up"),
        (shopper, "webshop", "other_task"),
    ],
)
def test_each_way_to_fail_has_its_name(policy, env, failure):
    summary = diagnose(policy, env=env, perturbation="swap", episodes=8)
    (row,) = summary["rows"]
    assert row["failures_n"] == row["pairs"] > 4
    assert {name for name, share in row["failures"].items() if share["share"]} == {failure}
    assert summary["example"]["failure"] == failure


def test_a_world_that_cannot_tell_another_task_has_no_such_share():
    (row,) = diagnose(mumbler, env="belfry", perturbation="swap", episodes=2)["rows"]
    assert row["failures"]["other_task"]["share"] is None and row["failures"]["rejected"]["share"] == 1


def test_the_report_of_an_agent_that_breaks_opens_on_its_main_failure(tmp_path):
    known = set()

    def learner(observation, history):
        known.add(observation["task"])
        return explorer(observation, history)

    def idler(observation, history):
        return explorer(observation, history) if observation["task"] in known else "look"

    diagnose(learner, perturbation="none", episodes=40)
    summary = diagnose(idler, perturbation="swap", episodes=40, out=tmp_path)
    assert summary["rows"][0]["verdict"] == "breaks"
    assert [summary["example"][key] for key in ("original_outcome", "failure")] == ["shown", "looped"]
    assert "idler goes round in a loop" in (tmp_path / "report.html").read_text()
    assert "looped" in (tmp_path / "tables" / "failures.csv").read_text()
    assert report(tmp_path)["rows"] == json.loads(json.dumps(summary["rows"]))


TAKE, PUT = "You pick up the mug 1 from the desk 1.", "You move the mug 1 to the shelf 2."


@pytest.mark.parametrize(
    ("observations", "task", "other"),
    [
        ([TAKE, PUT], "put a hot mug in shelf.", True),
        ([TAKE, "You put the mug 1 in/on the shelf 2."], "put a pen in shelf.", True),
        ([TAKE, "You turn on the desklamp 1."], "look at pen under the desklamp.", True),
        (
            [TAKE, "You cool the mug 1 using the fridge 1.", "You move the mug 1 to the desk 1."],
            "heat it",
            True,
        ),
        ([TAKE, PUT], "put two mug in shelf.", False),
        ([TAKE], "put a pen in shelf.", False),
        ([TAKE, "You move the mug 1 to the desk 1."], "put a pen in shelf.", False),
        ([TAKE, PUT, TAKE.replace("mug", "cd"), PUT.replace("mug", "cd")], "put a pen in shelf.", False),
    ],
)
def test_another_household_task_is_one_thing_taken_to_its_end(observations, task, other):
    assert did_other_task({"observations": observations}, [task]) == other


@pytest.mark.parametrize(("steps", "failure"), [(2, "gave_up"), (9, "out_of_steps")])
def test_a_script_gives_up_only_where_it_stops_before_its_limit_can_lie(steps, failure):
    def episode(length):
        texts = list(map(str, range(length + 1)))
        ending = {"outcome": "neither", "ended": "stopped_by_script", "unparsed": 0, "rejected": 0}
        return {"actions": texts[1:], "observations": texts, **ending}

    assert failure_of("other", episode(6), episode(steps)) == failure
