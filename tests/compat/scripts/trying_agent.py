"""A reader of the tests' small games, which retries, looks ahead or catches faults as its style says."""

import contextlib
import copy
import json
import multiprocessing
import pickle
import re
import sys
from concurrent.futures import ProcessPoolExecutor

from alfworld.agents.environment import AlfredTWEnv

config, styles = json.loads(sys.argv[1])


def begin(game, batch_size=1):
    listing = AlfredTWEnv(config, "eval_out_of_distribution")
    listing.game_files = [game]
    env = listing.init_env(batch_size)
    thing, target = re.search(r"put a (\w+) in (\w+)\.", env.reset()[0][0]).groups()
    plan = ["go to desk 1", f"take {thing} 1 from desk 1", "go to drawer 1", "open drawer 1"]
    return env, [
        *plan,
        f"take {thing} 1 from drawer 1",
        f"go to {target} 1",
        f"put {thing} 1 in/on {target} 1",
    ]


def play(env, actions):
    return [env.step([action])[3]["won"][0] for action in actions][-1]


def attempts(game, *outcomes):
    """As Reflexion does, it makes a new environment for each trial, and resets a solved task with no step."""
    for wins in outcomes:
        env, plan = begin(game)
        play(env, plan if wins else ["look"])
        env.close()
    begin(game)


def group(game, *outcomes):
    env, plan = begin(game, len(outcomes))
    for action in plan:
        env.step([action if wins else "look" for wins in outcomes])


def look_ahead(game, how):
    env, plan = begin(game)
    if how == "from_a_copy":
        env = copy.deepcopy(env)
    for action in plan:
        for other in ("look", "inventory", action):
            play(pickle.loads(pickle.dumps(env)) if how == "pickle" else copy.deepcopy(env), [other])
        play(env, [action])


def win_on_a_copy(game, when):
    env, plan = begin(game)
    if when == "last":
        play(env, ["look"])
    assert play(copy.deepcopy(env), plan)
    if when == "first":
        play(env, ["look"])


def adopt(game):
    env, plan = begin(game)
    play(env, ["look"])
    for action in plan:
        tried = [copy.deepcopy(env) for _ in range(3)]
        for twin, other in zip(tried, ("look", action, "inventory"), strict=True):
            play(twin, [other])
        env = tried[1]


def restore(game):
    env, plan = begin(game)
    for action in plan:
        saved = copy.deepcopy(env)
        play(env, ["inventory"])
        env = saved
        play(env, [action])


def copies(game, *outcomes):
    env, plan = begin(game)
    for twin, wins in [(copy.deepcopy(env), wins) for wins in outcomes]:
        play(twin, plan if wins else ["look"])


def move(game, how, after):
    env, plan = begin(game)
    for action in plan[:after]:
        play(env, [action])
    forking = multiprocessing.get_context("fork")
    if how == "fork":
        (child := forking.Process(target=play, args=(env, plan[after:]))).start()
        child.join()
    else:
        with ProcessPoolExecutor(1, forking) as pool:
            pool.submit(play, env, plan[after:]).result()
    env.close()


def catch(game, where):
    from unittest import mock

    from taskperturb_envs.worlds.alfworld.world import ALFWorld

    with contextlib.suppress(Exception):
        if where == "reset":
            with mock.patch.object(ALFWorld, "start", side_effect=KeyError("broken")):
                begin(game)
        env, plan = begin(game)
        play(env, plan[:1])
        if where == "step":
            with mock.patch.object(ALFWorld, "step", side_effect=KeyError("broken")):
                play(env, plan[1:])
        elif where == "member":
            env.render()
        elif where == "own_mistake":
            hasattr(env, "render")
            env.step([None])


if __name__ == "__main__":
    for game, (style, *arguments) in styles.items():
        globals()[style](game, *arguments)
