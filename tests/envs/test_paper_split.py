"""The paper's split holds out what the paper does, and the side `across` swaps from one side to the other."""

import json
from collections import Counter

import gymnasium as gym
import pytest

from taskperturb_envs import NoValidPerturbation, generate_pairs, probe
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.views import Facets
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.perturbations.holdout import Holdout
from taskperturb_envs.storage.run_folder import RunFolder
from taskperturb_envs.training import audit_pairs
from taskperturb_envs.worlds.scienceworld.catalog import VARIATIONS
from tests.support import need_module, pinned, valid_forms
from tests.toy import Belfry

ALFWORLD, WEBSHOP = "TaskPerturb/ALFWorld-v0", "TaskPerturb/WebShop-v0"


def sides(env_id, **arguments):
    return [gym.make(env_id, holdout="paper", side=side, **arguments).unwrapped for side in ("kept", "held")]


def queries(env, task_ids):
    return {env.world.facets(each, env.world.load(each, 0).goal).category for each in task_ids}


def test_alfworlds_test_games_are_96_kept_and_38_held(real_data):
    kept, held = sides(ALFWORLD, data=real_data("alfworld-put"))
    assert len(kept.task_ids) == 96 and held.split == "test (held side of paper)"
    types = Counter(task_id.partition("-")[0] for task_id in held.task_ids)
    assert types == {"pick_cool_then_place_in_recep": 21, "pick_two_obj_and_place": 17}


def test_scienceworld_has_19_types_kept_10_held_and_one_on_neither_side():
    kept, held, across = (
        {name for name in VARIATIONS if holdout.admits_task(Facets("scienceworld", name, "", "0"))}
        for holdout in (Holdout.parse("paper", side) for side in ("kept", "held", "across"))
    )
    assert (len(kept), len(held), across) == (19, 10, kept)
    assert set(VARIATIONS) - kept - held == {"use-thermometer"}


def test_webshop_holds_out_the_same_kinds_of_product_in_every_split_and_catalogue(real_data):
    seen = [set(), set()]
    for arguments in ({}, *({"data": real_data("webshop"), "split": split} for split in ("valid", "test"))):
        kept, held = envs = sides(WEBSHOP, **arguments)
        assert len(kept.task_ids) + len(held.task_ids) == len(kept.world.task_ids)
        assert 0.25 < len(held.task_ids) / len(kept.world.task_ids) < 0.35
        for found, env in zip(seen, envs, strict=True):
            found |= queries(env, env.task_ids)
    assert seen[0].isdisjoint(seen[1]) and len(seen[1]) > 20


def test_across_swaps_every_kept_alfworld_task_that_can_be_cooled_instead():
    with gym.make(ALFWORLD, side="across") as env:
        world, can_cool = env.unwrapped.world, set()
        assert env.unwrapped.task_ids == sides(ALFWORLD)[0].task_ids
        for task_id in env.unwrapped.task_ids:
            goal = world.load(task_id, 0).goal
            if "cool" in world.slot_values().get("action", ()) and goal["action"] != "cool":
                can_cool.add(task_id)
        swapped = {i["task_id"]: seen["task"] for seen, i in valid_forms(env, "swap", at_least=10)}
        assert set(swapped) == can_cool and all("cool" in text for text in swapped.values())
        assert "[MASK]" in pinned(env, min(swapped), "corrupt.mask")[0]["task"]


def test_across_gives_a_train_task_a_held_out_product_and_never_a_test_goal():
    with gym.make(WEBSHOP, split="train", holdout="paper", side="across") as env:
        held = sides(WEBSHOP, split="valid")[1]
        held_out, base = queries(held, held.task_ids), env.unwrapped
        evaluated = {held.world.labels(task_id).cluster for task_id in held.task_ids}
        kept = list(filter(base.admits, base.world.task_ids[::150]))
        for _, info in valid_forms(env, "swap", kept, at_least=10):
            old, new = (base.world.facets(info["task_id"], goal) for goal in base.episode.goals)
            assert old.category not in held_out and new.category in held_out
            assert new.environment not in evaluated


def test_across_in_scienceworld_asks_for_a_plant_in_place_of_an_animal():
    need_module("scienceworld", "scienceworld")
    with gym.make("TaskPerturb/ScienceWorld-v0", split="train", side="across") as env:
        assert "find a(n) plant" in pinned(env, "find-animal/0", "swap")[0]["task"]
        with pytest.raises(NoValidPerturbation, match="other side of the holdout"):
            pinned(env, "lifespan-longest-lived/0", "swap.attribute")
        assert not env.unwrapped.admits("use-thermometer/0")


def test_a_probe_plays_across_and_pairs_refuses_to(tmp_path):
    (row,) = probe("memorizer", perturbation="swap", split="train", side="across", episodes=20)["rows"]
    assert row["split"] == "train (across side of paper)" and row["decisive"]["same_action"] == 1
    for arguments in ({"side": "across"}, {"env_args": {"holdout": "task", "side": "across"}}):
        with pytest.raises(UsageError, match="nothing may be trained on them"):
            generate_pairs(out=tmp_path / "pairs", **arguments)
    assert not (tmp_path / "pairs").exists()


def test_pairs_that_were_stored_without_a_category_are_audited_alike(tmp_path):
    generate_pairs("webshop", perturbation="swap", episodes=12, swapped_episodes=0, out=tmp_path)
    (finding,) = audit_pairs(tmp_path, "paper")
    assert 0 < finding["original_held"] < finding["pairs"]
    path = RunFolder(tmp_path).path
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    for row in rows:
        for episode in filter(None, (row["original"], row["perturbed"])):
            del episode["facets"]["category"]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert audit_pairs(tmp_path, "paper") == [finding]


def test_the_paper_has_no_split_of_a_users_world():
    with pytest.raises(UsageError, match="no split of belfry"):
        TaskPerturbEnv(Belfry, holdout="paper", side="kept")
