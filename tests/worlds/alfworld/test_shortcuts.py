"""What is remembered or built directly equals what is worked out the long way."""

import copy
from dataclasses import replace
from random import Random

import gymnasium as gym
import pytest

from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.engine import native
from taskperturb_envs.worlds.alfworld.engine.room import Room
from taskperturb_envs.worlds.alfworld.engine.rules import Rules
from taskperturb_envs.worlds.alfworld.engine.state import Check
from taskperturb_envs.worlds.alfworld.games.builtin import BuiltinGames
from taskperturb_envs.worlds.alfworld.games.files import GameFiles
from taskperturb_envs.worlds.alfworld.games.layouts import problem_of
from tests.worlds.alfworld.games import AWKWARD_ROOM

ENV_ID = "TaskPerturb/ALFWorld-v0"


def test_a_builtin_room_is_the_one_that_textworld_is_given():
    games = BuiltinGames("test")
    assert len(games.task_ids) == 240
    for task_id in games.task_ids:
        room = games.game(task_id).room
        read = Room.of(problem_of(room))
        assert replace(read, fits=room.fits) == room
        for listing in ("receptacles", "things"):
            assert list(getattr(read, listing)) == list(getattr(room, listing))
        present = {(r, o) for r in room.receptacle_types() for o in room.things.values()}
        assert read.fits & present == room.fits & present


@pytest.mark.parametrize("most_kept", [3, 10_000])
def test_remembered_steps_are_those_of_the_rules(real_data, monkeypatch, most_kept):
    monkeypatch.setattr(native, "_MOST_STEPS_KEPT", most_kept)
    files, rng = GameFiles(real_data("alfworld-move"), "all"), Random(0)
    games = [files.game(task_id) for task_id in files.task_ids[::9]]
    goal = goals.make_goal("pick_heat_then_place_in_recep", "apple", "countertop")
    games += [replace(games[0], room=Room.of(AWKWARD_ROOM), goal=goal)] * 20
    first, verbs = native.NativeEngine(), set()
    for game in games:
        rules, check = Rules(game), Check.of(game.goal, game.room)
        for engine in (first, native.NativeEngine(first), first):
            state, view = rules.first, engine.start(game, [game.goal], "")
            for _ in range(150):
                local = [action for action in view.actions if not action.startswith("go to")]
                action = rng.choice(local if rng.random() < 0.8 else view.actions)
                text, state = rules.effect(state, rules.menu(state)[0], action)
                view = engine.step(action, "")
                assert (view.text, view.actions) == (text, rules.menu(state)[1])
                assert (view.progress[0].status == "met") == check.met(state)
                verbs.add(action.split()[0])
    assert verbs >= {"take", "move", "open", "close", "use", "slice", "clean", "heat", "cool"}


def test_a_rehearsal_or_a_copy_on_another_task_leaves_the_episode_alone():
    env = gym.make(ENV_ID)
    env.reset(seed=0)
    *before, last = env.unwrapped.solution()
    for action in before:
        env.step(action)
    env.unwrapped.world.rehearse(["look"], env.unwrapped.episode.goals)
    twin = copy.deepcopy(env)
    assert twin.step(last)[1] == 1
    twin.reset(seed=1)
    assert env.step(last)[1] == 1
