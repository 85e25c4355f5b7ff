"""The native engine against the real TextWorld. `benchmarks/alfworld_parity.py` does this for every game."""

import json
from collections import Counter

import gymnasium as gym
import pytest

from benchmarks.alfworld_parity import compare, confirm_swap, copied, game_paths, stock_engine
from taskperturb_envs.core.errors import DataError
from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.engine.rules import Rules
from tests.support import need_module, play
from tests.worlds.alfworld.games import AWKWARD_ROOM, rules_of, write_game

ENV_ID = "TaskPerturb/ALFWorld-v0"
DIALECTS = {
    "put": ("alfworld-put", False),
    "move": ("alfworld-move", False),
    "package": ("alfworld-move", True),
}
AWKWARD_PLAY = """
    look; help; go to drawer 1; go to countertop 1; open drawer 1; take knife 1 from drawer 1;
    slice apple 1 with knife 1; knife 1 > countertop 1; look; use desklamp 1; use desklamp 1;
    take apple 1 from countertop 1; examine apple 1; inventory; go to sink 1; look; clean apple 1 with sink 1;
    examine apple 1; clean apple 1 with sinkbasin 1; heat apple 1 with microwave 1; examine apple 1;
    apple 1 > fridge 1; apple 1 > sink 1; take apple 1 from sinkbasin 1; cool apple 1 with fridge 1;
    examine apple 1; go to drawer 1; apple 1 > drawer 1; close drawer 1; take bowl 1 from countertop 1;
    go to fridge 1; heat bowl 1 with microwave 1; examine bowl 1
"""


@pytest.fixture(scope="module")
def stock():
    need_module("alfworld", "alfworld")
    return stock_engine()


@pytest.mark.parametrize(("index", "dialect"), list(enumerate(DIALECTS)))
def test_a_real_game_plays_alike(stock, real_data, tmp_path, index, dialect):
    archive, from_package = DIALECTS[dialect]
    seen = Counter()
    assert (
        compare(stock, copied(game_paths(real_data(archive), 3)[index], tmp_path, from_package), seen) is None
    )
    assert seen["won"] == 1 and seen["invalid"]


def awkward_game(dialect, real_data, folder):
    archive, from_package = DIALECTS[dialect]
    goal = goals.make_goal("pick_heat_then_place_in_recep", "apple", "sink")
    path = write_game(folder / "written", rules_of(real_data(archive)), room=AWKWARD_ROOM, goal=goal)
    put = "put {} in/on {}" if dialect == "put" else "move {} to {}"
    commands = [command.strip() for command in AWKWARD_PLAY.split(";")]
    return copied(path, folder, from_package), [
        put.format(*c.split(" > ")) if ">" in c else c for c in commands
    ]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_shared_places_slicing_and_containers_play_alike(stock, real_data, tmp_path, dialect):
    path, script = awkward_game(dialect, real_data, tmp_path)
    seen = Counter()
    assert compare(stock, path, seen, script) is None
    assert {"slice", "use", "clean", "heat", "cool", "close"} <= set(seen)
    assert seen["clean"] == (1 if dialect == "package" else 2)


def test_a_domain_with_the_sink_commented_out_plays_alike(stock, real_data, tmp_path):
    path, script = awkward_game("put", real_data, tmp_path)
    line = "(receptacleType ?r SinkType)"
    path.write_text(path.read_text().replace(line, f";{line}"))
    seen = Counter()
    assert compare(stock, path, seen, script) is None and seen["clean"] == 1


def test_the_early_rules_and_a_sliced_goal_play_alike(stock, real_data, tmp_path):
    real = min(real_data("alfworld-put").rglob("*BreadSliced*/*/game.tw-pddl"))
    game = json.loads(real.read_bytes())
    goal = game["pddl_problem"][game["pddl_problem"].index("(:goal") :].replace("Bread", "Apple")
    small = write_game(tmp_path, room=AWKWARD_ROOM)
    room = json.loads(small.read_bytes())["pddl_problem"].partition("(:goal")[0]
    small.write_text(json.dumps(game | {"pddl_problem": room + goal}))
    script = """
        go to drawer 1; use desklamp 1; open drawer 1; take knife 1 from drawer 1; slice apple 1 with knife 1;
        put knife 1 in/on drawer 1; take apple 1 from countertop 1; go to fridge 1; open microwave 1;
        go to drawer 1; close drawer 1; go to fridge 1; open microwave 1; open fridge 1;
        put apple 1 in/on microwave 1; close microwave 1
    """
    script, seen = [command.strip() for command in script.split(";")], Counter()
    assert compare(stock, small, seen, script) is None and (seen["invalid"], seen["use"]) == (2, 1)
    for actions, reward in ((script, 1), ([own for own in script if not own.startswith("slice")], 0)):
        env = gym.make(ENV_ID, data=small)
        env.reset()
        assert [step.reward for step in play(env, actions)] == [0] * (len(actions) - 1) + [reward]


def test_the_comparison_finds_a_planted_difference(stock, real_data, tmp_path, monkeypatch):
    monkeypatch.setattr(Rules, "_look", lambda rules, state: ("You see nothing.", state))
    path, script = awkward_game("move", real_data, tmp_path)
    assert "after ['look']" in compare(stock, path, Counter(), script)


def test_textworld_confirms_a_swap_on_a_real_game(stock, real_data):
    with gym.make(ENV_ID, data=real_data("alfworld"), engine="upstream") as env:
        assert confirm_swap(env, env.unwrapped.task_ids[40]) is None


def test_both_engines_give_one_episode_in_a_builtin_room(stock):
    episodes = []
    for engine in ("native", "upstream"):
        with gym.make(ENV_ID, engine=engine, perturbation="reword.format") as env:
            first = env.reset(seed=1)
            episodes.append([first, *play(env, ["help", "dance", *env.unwrapped.solution()])])
    assert episodes[0] == episodes[1]
    assert episodes[0][-1].reward == 1


@pytest.mark.parametrize(
    ("part", "old", "new", "name"),
    [(0, "(openable ?r)", "(opened ?r)", "PDDL domain"), (1, "You arrive at", "You reach", "grammar")],
)
def test_changed_rules_are_refused_and_left_to_textworld(stock, real_data, tmp_path, part, old, new, name):
    rules = list(rules_of(real_data("alfworld-move")))
    assert old in rules[part]
    rules[part] = rules[part].replace(old, new)
    write_game(tmp_path / "valid_unseen", rules)
    with pytest.raises(DataError, match=f"modified {name}.*engine='upstream'"):
        gym.make(ENV_ID, data=tmp_path).reset()
    with gym.make(ENV_ID, data=tmp_path, engine="upstream") as env:
        env.reset()
        steps = play(env, env.unwrapped.solution())
    assert steps[-1].reward == 1
    assert steps[0].observation["text"].startswith("You reach" if name == "grammar" else "You arrive at")


@pytest.mark.parametrize(
    ("archive", "last"),
    [("alfworld-put", "put mug 1 in/on shelf 1"), ("alfworld-move", "move mug 1 to shelf 1")],
)
def test_spacing_and_comments_do_not_make_a_dialect(real_data, tmp_path, archive, last):
    domain, grammar = rules_of(real_data(archive))
    rules = ("; a note\r\n" + domain.replace("\n", "\r\n\t"), grammar.replace("\n", "\n\n  "))
    write_game(tmp_path / "valid_unseen", rules)
    env = gym.make(ENV_ID, data=tmp_path)
    env.reset()
    assert env.unwrapped.solution()[-1] == last


def test_a_game_that_textworld_cannot_load_is_named(stock, real_data, tmp_path):
    path = write_game(tmp_path / "valid_unseen", rules_of(real_data("alfworld-move")))
    game = json.loads(path.read_text())
    path.write_text(json.dumps(game | {"pddl_domain": game["pddl_domain"][:2000]}))
    with gym.make(ENV_ID, data=tmp_path, engine="upstream") as env, pytest.raises(DataError) as refusal:
        env.reset()
    assert str(path) in str(refusal.value)
