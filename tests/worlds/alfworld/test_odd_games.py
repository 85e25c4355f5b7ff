"""Games outside the usual splits: by their path, unplayable, or in a crowd worker's words."""

import copy
import json

import gymnasium as gym
import pytest

from taskperturb_envs import DataError, NoValidPerturbation, UsageError, diagnose, validate
from taskperturb_envs.worlds.alfworld.engine import dialects
from tests.archives import ARCHIVES
from tests.support import pinned, play
from tests.worlds.alfworld.games import TASK_ID, rules_of, write_game

ENV_ID = "TaskPerturb/ALFWorld-v0"


def test_every_train_game_loads_and_is_won(real_data):
    env = gym.make(ENV_ID, data=real_data("alfworld-train"), split="train")
    # The archive has one game more than the download.
    assert len(env.unwrapped.task_ids) == (3554 if ARCHIVES else 3553)
    for task_id in env.unwrapped.task_ids:
        pinned(env, task_id, None)
        assert play(env, env.unwrapped.solution())[-1].reward == 1, task_id


def test_a_game_that_is_not_marked_solvable_loads_by_its_path(real_data):
    paths = real_data("alfworld-put").rglob("game.tw-pddl")
    paths = [path for path in paths if not json.loads(path.read_bytes()).get("solvable")]
    # TextWorld cannot load the one with a movable receptacle either.
    (movable,) = [path for path in paths if "movable" in str(path)]
    with pytest.raises(DataError, match="its goal is none of ALFWorld's six"):
        gym.make(ENV_ID, data=movable).reset()
    paths.remove(movable)
    for path in paths:
        observation, info = gym.make(ENV_ID, data=path).reset()
        assert info["task_id"] == "/".join(path.parts[-3:-1]) and observation["actions"]
    assert len(paths) == 107
    with pytest.raises(UsageError, match="is one game, and not of the split 'train'"):
        gym.make(ENV_ID, data=paths[0], split="train")


@pytest.mark.parametrize("fault", [{"pddl_domain": "(define (domain other))"}, {"pddl_problem": "(define"}])
def test_a_game_that_cannot_be_played_is_a_skip_and_is_never_drawn(real_data, tmp_path, fault):
    rules = rules_of(real_data("alfworld"))
    write_game(tmp_path / "valid_unseen", rules)
    bad = write_game(tmp_path / "valid_unseen", rules, "a_bad-1/trial", **fault)
    (row,) = diagnose("expert", data=tmp_path, perturbation="swap")["rows"]
    assert (row["pairs"], row["skipped"], row["errors"]) == (1, 1, 0) and str(bad) in row["first_skip"]
    (row,) = diagnose("expert", data=tmp_path, perturbation="none")["rows"]
    assert (row["pairs"], row["skipped"], row["errors"]) == (1, 1, 0)
    assert validate(data=tmp_path, perturbation="swap")["passed"]
    held = {"holdout": "task=pick_and_place_simple", "side": "held"}
    assert diagnose("expert", data=tmp_path, perturbation="reword", **held)["rows"][0]["skipped"] == 1
    env = gym.make(ENV_ID, data=tmp_path)
    assert {env.reset(seed=seed)[1]["task_id"] for seed in range(8)} == {TASK_ID}


@pytest.mark.parametrize("kind", ["swap.object", "swap.target", "reword.paraphrase"])
def test_a_sentence_that_omits_part_of_the_goal_is_refused(real_data, tmp_path, kind):
    real = min(real_data("alfworld").rglob("pick_cool*-Tomato-None-Microwave-10/*/game.tw-pddl"))
    game = json.loads(real.read_bytes())
    grammar, _ = dialects.split_grammar(game["grammar"])

    def reset_with(sentence):
        path = tmp_path / "game.tw-pddl"
        path.write_text(json.dumps(game | {"grammar": grammar.replace(dialects.SENTENCE_MARK, sentence)}))
        return gym.make(ENV_ID, data=path, perturbation=kind).reset(seed=0)[1]

    assert reset_with("Leave a chilled tomato inside the microwave.")["perturbation"] == kind
    with pytest.raises(NoValidPerturbation, match="sentence does not state its whole goal"):
        reset_with("Leave a tomato inside the microwave.")


def test_copies_of_an_environment_share_the_index_of_games(tmp_path):
    write_game(tmp_path / "valid_unseen")
    env = gym.make(ENV_ID, data=tmp_path)
    assert copy.deepcopy(env).unwrapped.world.task_ids is env.unwrapped.world.task_ids
