"""Training data holds nothing of the held side, by the texts and ids themselves."""

import json
import re

import gymnasium as gym
import pytest

from taskperturb_envs import NoValidPerturbation, diagnose, generate_pairs
from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.perturbations.holdout import Holdout
from taskperturb_envs.training import audit_pairs
from tests.support import need_module, pinned, stored_rows, valid_forms

ALFWORLD, WEBSHOP = "TaskPerturb/ALFWorld-v0", "TaskPerturb/WebShop-v0"
HEAT = "pick_heat_then_place_in_recep"


def written(folder, **settings):
    return stored_rows(folder, generate_pairs(out=folder, **{"swapped_episodes": 0, **settings}).name)


def meaning(text):
    """The same for both of an ALFWorld goal's sentences."""
    filler = {"put", "a", "some", "in", "on", "and", "it", "them", "find", "look", "at", "under", "the"}
    return frozenset(re.findall(r"\w+", text.replace("hot", "heat"))) - filler - {"examine", "with"}


@pytest.mark.parametrize("holdout", ["task=0.5", f"task={HEAT}"])
def test_no_swap_or_impossible_task_is_a_held_out_one(tmp_path, holdout):
    held = gym.make(ALFWORLD, split="valid", holdout=holdout, side="held")
    meanings = {meaning(observation["task"]) for observation, _ in valid_forms(held, None)}
    settings = {"perturbation": ["swap", "corrupt.impossible"], "split": "test"}
    free, kept = (
        written(tmp_path / "free", **settings),
        written(tmp_path / "kept", holdout=holdout, **settings),
    )
    assert any(
        meaning(row["task"]) not in meanings and meaning(row["perturbed_task"]) in meanings for row in free
    )
    assert meanings.isdisjoint(meaning(row[key]) for row in kept for key in ("task", "perturbed_task"))
    (leaky,), (clean,) = audit_pairs(tmp_path / "free", holdout), audit_pairs(tmp_path / "kept", holdout)
    assert leaky["original_held"] > 0 and leaky["perturbed_held"] > 0 and leaky["first"]
    assert clean["pairs"] > 100 and clean["original_held"] == clean["perturbed_held"] == 0


def test_the_audit_stops_an_export_that_the_environment_let_through(tmp_path, monkeypatch):
    monkeypatch.setattr(Holdout, "admits_change", lambda *arguments: True)
    with pytest.raises(DataError, match=f"audit found a task that task={HEAT} holds out"):
        generate_pairs(perturbation="swap.action", holdout=f"task={HEAT}", episodes=60, out=tmp_path)
    assert not (tmp_path / "examples.jsonl").exists()


@pytest.mark.parametrize("env_id", [ALFWORLD, WEBSHOP])
@pytest.mark.parametrize("holdout", ["task", "environment=0.4"])
def test_the_sides_divide_a_split(env_id, holdout):
    kept, held = (gym.make(env_id, holdout=holdout, side=side) for side in ("kept", "held"))
    ids = [env.unwrapped.task_ids for env in (kept, held)]
    assert all(ids) and sorted(ids[0] + ids[1]) == sorted(gym.make(env_id).unwrapped.task_ids)
    assert all(held.reset(seed=seed)[1]["task_id"] in ids[1] for seed in range(20))
    with pytest.raises(UsageError, match="is not on the kept side"):
        pinned(kept, ids[1][0], None)
    if (env_id, holdout) == (ALFWORLD, "environment=0.4"):
        rooms = [{re.search(r"(\d+)/", task_id)[1] for task_id in own} for own in ids]
        assert rooms[0].isdisjoint(rooms[1])


def test_a_swap_never_buys_a_held_out_product(tmp_path):
    held = gym.make(WEBSHOP, split="all", holdout="environment=0.5", side="held").unwrapped
    links = {f"click[{held.world.labels(task_id).cluster.lower()}]" for task_id in held.task_ids}
    kept = gym.make(WEBSHOP, holdout="environment=0.5", side="kept")
    bought = [kept.unwrapped.solution() for _ in valid_forms(kept, "swap", kept.unwrapped.task_ids[:40])]
    assert len(bought) > 20 and links.isdisjoint(action for actions in bought for action in actions)
    free = gym.make(WEBSHOP)
    swaps = valid_forms(free, "swap", kept.unwrapped.task_ids[:40])
    assert any(links.intersection(free.unwrapped.solution()) for _ in swaps)


def test_scienceworld_swaps_to_no_held_out_type():
    need_module("scienceworld", "scienceworld")
    with gym.make(
        "TaskPerturb/ScienceWorld-v0", split="train", holdout="task=lifespan-shortest-lived", side="kept"
    ) as env:
        with pytest.raises(NoValidPerturbation, match="other side of the holdout"):
            pinned(env, "lifespan-longest-lived/0", "swap.attribute")
        assert not env.unwrapped.admits("lifespan-shortest-lived/0")


def test_held_out_wordings_are_tested_and_never_trained_on(tmp_path):
    rows = written(tmp_path / "pairs", perturbation="reword", holdout="instruction", episodes=30)
    assert {row["kind"] for row in rows} == {"reword.typo", "reword.format"}
    sides = {"holdout": "instruction", "side": "held"}
    reworded, swapped = diagnose("expert", perturbation=["reword", "swap"], episodes=10, env_args=sides)[
        "rows"
    ]
    assert [part["kind"] for part in reworded["by_kind"]] == ["reword.paraphrase"]
    assert (reworded["pairs"], swapped["pairs"]) == (10, 0)
    assert reworded["split"] == "test (held side of instruction=reword.human,reword.paraphrase)"


def test_a_held_out_world_is_tested_and_never_trained_on(tmp_path):
    both = {"env": ["alfworld", "webshop"], "episodes": 2}
    assert {row["env"] for row in written(tmp_path, **both, holdout="domain=webshop")} == {"alfworld"}
    assert json.loads((tmp_path / "summary.json").read_text())["audit"][0]["holdout"] == "domain=webshop"
    rows = diagnose("expert", **both, env_args={"holdout": "domain=webshop", "side": "held"})["rows"]
    assert {row["env"] for row in rows} == {"webshop"}
    with pytest.raises(UsageError, match="None of the worlds given"):
        generate_pairs("webshop", holdout="domain=webshop", out=tmp_path / "none")


@pytest.mark.parametrize(
    ("holdout", "side", "message"),
    [
        ("tasks", "kept", "Unknown holdout level"),
        ("task", None, "needs a side"),
        (None, "held", "Give a holdout too"),
        ("task", "unseen", "Unknown side"),
        ("task=1", "kept", "between 0 and 1"),
        ("task=0", "kept", "between 0 and 1"),
        ("task=nan", "kept", "between 0 and 1"),
        ("task=", "kept", "Cannot read"),
        ("domain", "kept", "Cannot read"),
        ("environment=kitchen", "kept", "Cannot read"),
        ("task=heat", "kept", "Unknown task type of alfworld"),
        ("task=alfworld:heat", "kept", "Unknown task type of alfworld"),
        ("domain=webshops", "kept", "Unknown held-out domain"),
        ("instruction=swap", "kept", "Unknown held-out wording"),
        ("paper=0.3", "kept", "Cannot read"),
        ("instruction", "across", "none goes across"),
        (0.2, "kept", "A holdout is a string"),
    ],
)
def test_a_holdout_that_would_hold_nothing_out_is_refused(holdout, side, message):
    with pytest.raises(UsageError, match=message):
        gym.make(ALFWORLD, holdout=holdout, side=side)
