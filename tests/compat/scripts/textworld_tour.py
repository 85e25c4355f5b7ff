"""Plays one game through each of TextWorld's ways in, and prints all that comes back."""

import json
import sys
from pprint import pformat

import textworld
import textworld.agents
import textworld.gym
from alfworld.agents.environment.alfred_tw_env import AlfredDemangler, AlfredInfos
from textworld.envs.wrappers import Filter

games, solution = map(json.loads, sys.argv[1:])
flags = ["won", "lost", "admissible_commands", "feedback", "moves", "score", "description", "max_score"]
commands = ["dance", " look ", *solution]
seen = []


def infos(*extras):
    return textworld.EnvInfos(**dict.fromkeys(flags, True), extras=["gamefile", "expert_plan", *extras])


def note(result):
    # TextWorld orders the keys of `info` by their hashes.
    seen.append(pformat(result, width=sys.maxsize))


one = textworld.gym.register_game(games[0], infos("walkthrough"), wrappers=[AlfredDemangler()])
env = textworld.gym.make(one)
for result in (env.reset(), *map(env.step, [*commands, "look"])):
    note(result)
env.close()

wrappers = [AlfredDemangler, AlfredInfos]
many = textworld.gym.register_games(games, infos(), 2, True, 1, False, wrappers=wrappers)
env = textworld.gym.make(many)
for texts, *others in (env.reset(), env.step(["look", "dance"]), env.step(["look", "look"])):
    note([list(texts), *map(list, others[:-1]), others[-1]])

env = textworld.start(games[0], textworld.EnvInfos(won=True), wrappers=[AlfredDemangler, Filter])
note([env.reset(), env.step("inventory")])
env = textworld.start(games[0], wrappers=wrappers)
for state, *others in ([env.reset()], *map(env.step, commands)):
    note(
        [
            state.feedback,
            state["won"],
            state.admissible_commands,
            state.get("extra.gamefile"),
            state.moves,
            others,
        ]
    )

print(json.dumps([type(env).__module__, one, many, seen]))
