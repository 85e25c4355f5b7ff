"""No perturbation of a train task gives the goal of a validation or test task."""

import json
import re
import shutil

import gymnasium as gym
import pytest

from taskperturb_envs import NoValidPerturbation, generate_pairs, make_batch, validate
from taskperturb_envs.compat.webshop import WebAgentTextEnv
from taskperturb_envs.core.splits import LEAK, Stated
from taskperturb_envs.core.views import Facets
from taskperturb_envs.perturbations import selection
from taskperturb_envs.worlds.alfworld.world import ALFWorld
from taskperturb_envs.worlds.scienceworld import descriptions
from tests.serving.support import served
from tests.support import need_module, pinned, stored_rows

SHOP, HOUSE, LAB = (f"TaskPerturb/{name}-v0" for name in ("WebShop", "ALFWorld", "ScienceWorld"))
TRAIN = [str(number) for number in range(1500, 1540)]


def unpriced(text):
    return re.sub(", and price lower than.*", "", text)


def unguarded(monkeypatch):
    """Perturbations are then drawn as the earlier releases drew them."""
    monkeypatch.setattr(selection, "_leak_test", lambda *_: None)


def shown(env, task_id, perturbation="swap", seed=0):
    try:
        return pinned(env, task_id, perturbation, seed)[0]["task"]
    except NoValidPerturbation:
        return None


@pytest.fixture(scope="module")
def evaluated(real_data):
    """The words of upstream's own first 1,500 goals."""
    goals = json.loads((real_data("webshop-recorded") / "goals_synthetic.json").read_bytes())
    return {unpriced(goal["instruction_text"]) for goal in goals[:1500]}


@pytest.mark.parametrize("chosen", [{"split": "train"}, {"split": "all"}, {"tasks": ["0", *TRAIN]}])
def test_only_the_webshop_swaps_that_leaked_are_drawn_anew(real_data, evaluated, monkeypatch, chosen):
    env = gym.make(SHOP, data=real_data("webshop"), **chosen)
    task_ids = [task_id for task_id in [*map(str, range(10)), *TRAIN] if task_id in env.unwrapped.task_ids]
    now = {task_id: shown(env, task_id) for task_id in task_ids}
    unguarded(monkeypatch)
    before = {task_id: shown(env, task_id) for task_id in task_ids}
    leaked = {task_id for task_id in TRAIN if unpriced(before[task_id] or "") in evaluated}
    assert leaked and leaked == {task_id for task_id in task_ids if now[task_id] != before[task_id]}
    assert all(unpriced(now[task_id]) not in evaluated for task_id in leaked)


@pytest.mark.filterwarnings("ignore:No valid form")
def test_a_batch_its_contrasts_and_the_drop_in_are_held_to_it(real_data, evaluated):
    data = real_data("webshop")
    batch = make_batch("webshop", 40, perturbation="swap", rate=0.5, data=data, split="all", task_ids=TRAIN)
    texts = [*batch.reset(seed=0)[0]["task"], *batch.swapped_observations()[0]["task"]]
    env = WebAgentTextEnv("text", str(data / "items_shuffle_1000.json"), perturbation="swap")
    for task_id in TRAIN[:15]:
        env.reset(session=int(task_id))
        texts.append(env.instruction_text.removeprefix("Instruction: "))
    assert all(text.startswith("Find me") for text in texts) and len(set(texts)) > 80
    assert evaluated.isdisjoint(map(unpriced, texts))


class Fixed:
    name = "fixed"

    def __init__(self, family, change):
        self.family, self.change = family, change

    def __call__(self, task, world, rng):
        return self.change(task)


def test_a_users_perturbation_and_task_file_are_refused_but_break_no_rule(
    real_data, evaluated, monkeypatch, tmp_path
):
    data = real_data("webshop")
    env = gym.make(SHOP, data=data, split="all")
    with monkeypatch.context() as patch:
        unguarded(patch)
        task_id = next(n for n in TRAIN if unpriced(shown(env, n, "swap.attribute") or "") in evaluated)
        swap = env.unwrapped.episode.shown_task
    (file := tmp_path / "mine.jsonl").write_text(
        json.dumps({"task_id": task_id, "family": "swap", "text": swap.text})
    )
    mine = Fixed("swap", lambda task: swap)
    quoting = Fixed("reword", lambda task: task.with_text(min(evaluated).upper(), vouched=True))
    for perturbation in (mine, str(file), quoting):
        with pytest.raises(NoValidPerturbation, match=LEAK):
            pinned(env, task_id, perturbation)
    found = validate("webshop", data=data, tasks=[task_id], perturbation=[mine, "reword.format"])
    assert "accepted" not in json.dumps(found) and LEAK in json.dumps(found)


def test_an_earlier_folder_is_exported_again_without_the_pairs_that_leak(
    real_data, evaluated, monkeypatch, tmp_path
):
    def export(**more):
        path = generate_pairs(
            "webshop", data=real_data("webshop"), tasks=TRAIN, perturbation="swap", swapped_episodes=1,
            out=tmp_path, **more,
        )  # fmt: skip
        rows = stored_rows(tmp_path, path.name)
        return rows, json.loads((tmp_path / "summary.json").read_text())

    def leaking(rows):
        return [row for row in rows if {unpriced(row["task"]), unpriced(row["perturbed_task"])} & evaluated]

    with monkeypatch.context() as patch:
        unguarded(patch)
        patch.setattr("taskperturb_envs.core.splits.Splits.leaks", lambda *_: False)
        before, summary = export()
    del summary["overlap"]
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["worlds"][0]["arguments"]["goals"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))

    _, summary = export(form="prompt-completion")
    rows, left_out = stored_rows(tmp_path, "examples.jsonl"), leaking(before)
    assert left_out and rows == [row for row in before if row not in left_out]
    count = len({(row["task_id"], row["swapped"]) for row in left_out})
    assert summary["overlap"][0]["pairs_left_out"] == count
    assert summary["files"]["examples.jsonl"]["rows"] == len(rows)
    assert f"{count} stored pairs of webshop give" in (tmp_path / "README.md").read_text()


def test_each_alfworld_validation_game_is_known_by_its_folders_name(real_data, tmp_path):
    root = real_data("alfworld") / "json_2.1.1"
    for split in ("valid_seen", "valid_unseen"):
        (tmp_path / split).symlink_to(root / split)
    world = ALFWorld(tmp_path, "all")
    shutil.copytree(root / "valid_unseen" / (own := ALFWorld(tmp_path).task_ids[0]), tmp_path / "train" / own)
    splits = ALFWorld(tmp_path, "train").splits
    for task_id in world.task_ids[::4]:
        facets = world.facets(task_id, world.load(task_id, 0).goal)
        assert splits.is_evaluated(Stated(facets, ""))
        assert not splits.is_evaluated(Stated(facets._replace(environment="999"), ""))


def test_an_alfworld_swap_avoids_a_validation_goal_of_its_own_room_alone(real_data, tmp_path, caplog):
    world = ALFWorld(real_data("alfworld"), "valid")
    task_id = next(each for each in world.task_ids if each.startswith("pick_and_place_simple"))
    game = tmp_path / "data/train" / task_id / "game.tw-pddl"
    shutil.copytree(f"{world.source.details['folders'][0]}/{task_id}", game.parent)
    env = gym.make(HOUSE, data=tmp_path / "data", split="train")
    first, goal = shown(env, task_id, "swap.object"), env.unwrapped.episode.shown_task.goal
    assert "no folder valid_seen" in caplog.text

    folder = task_id.partition("/")[0]
    task_type, _, _, target, room = folder.split("-")
    name = f"{task_type}-{goal['object'].title()}-None-{target}"
    (tmp_path / "data/valid_seen" / f"{name}-999").mkdir(parents=True)
    assert shown(gym.make(HOUSE, data=game), task_id, "swap.object") == first
    for taken in (f"{name}-{room}", folder):
        (tmp_path / "data/valid_seen" / taken).mkdir()
    for data in (game, tmp_path / "data/train", tmp_path / "data"):
        assert shown(gym.make(HOUSE, data=data, split="all"), task_id, "swap.object") not in (first, None)

    generate_pairs(data=tmp_path / "data", perturbation="reword.format", out=tmp_path / "out")
    (found,) = json.loads((tmp_path / "out/summary.json").read_text())["overlap"]
    assert [found[key] for key in ("overlapping_train_tasks", "pairs_left_out", "unchecked")] == [1, 0, None]
    assert stored_rows(tmp_path / "out", "examples.jsonl")


def test_scienceworld_goes_by_the_description_unless_the_splits_share_them_all(real_data):
    need_module("scienceworld", "scienceworld")
    lines = (real_data("scienceworld-recorded") / "descriptions.jsonl").read_text().splitlines()
    recorded = {row["task"]: row for row in map(json.loads, lines)}
    with gym.make(LAB, split="all") as env:
        with pytest.raises(NoValidPerturbation, match=LEAK):
            pinned(env, "chemistry-mix-paint-secondary-color/0", "swap")
        assert "shortest" in shown(env, "lifespan-longest-lived/0")
        for task_type in ("boil", "use-thermometer", "chemistry-mix-paint-tertiary-color"):
            texts, first = recorded[task_type]["descriptions"], recorded[task_type]["train"]
            for text in texts:
                facets = Facets("scienceworld", task_type, str(descriptions.read(text).goal), "0")
                assert env.unwrapped.world.splits.is_evaluated(Stated(facets, "")) == (text in texts[first:])


def test_a_server_of_every_goal_is_held_to_it(real_data, evaluated):
    need_module("openenv", "serve")
    with served("--env webshop --perturbation swap --data", real_data("webshop")) as server:
        client = server.client()
        pages = [client.reset(int(task_id))[0] for task_id in TRAIN]
    texts = {page.split(" [SEP] ")[2] for page in pages}
    assert len(texts) > 30 and all(text.startswith("Find me") for text in texts)
    assert evaluated.isdisjoint(map(unpriced, texts))
