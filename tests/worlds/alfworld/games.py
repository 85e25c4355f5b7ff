"""Small game files, in the real format. TextWorld loads them several times faster than a real room."""

import json
from collections import defaultdict
from functools import cache

from taskperturb_envs.worlds.alfworld import goals
from taskperturb_envs.worlds.alfworld.engine import pddl
from taskperturb_envs.worlds.alfworld.engine.dialects import SENTENCE_MARK, TASK_PREFIX, split_grammar
from taskperturb_envs.worlds.alfworld.engine.room import Problem
from taskperturb_envs.worlds.alfworld.games.files import GAME

PUT_MUG = goals.make_goal("pick_and_place_simple", "mug", "shelf")
TASK_ID = "pick_and_place_simple-Mug-None-Shelf-1/trial_1"
# Enough for a game to be listed and read, and for no engine to play it.
UNKNOWN_RULES = ("(define (domain other))", f'"{TASK_PREFIX}{SENTENCE_MARK}"')


def problem(receptacles, things):
    """Each receptacle has a place and traits, and each thing has a list of receptacles and traits."""
    kinds = {"agent1": "agent", "loc_bar_start": "location"}
    kinds |= {f"{name}type": "rtype" for name in ("sink", *goals.APPLIANCES.values())}
    kinds |= {"knifetype": "otype", "butterknifetype": "otype"}
    facts = defaultdict(list, atlocation=[("agent1", "loc_bar_start")])

    def declare(name, kind, traits):
        type_, _, number = name.partition(" ")
        id_ = f"{type_.removesuffix('basin')}_bar_{number}" + ("_bar_basin" if "basin" in type_ else "")
        kinds.update({id_: kind, f"{type_}type": f"{kind[0]}type"})
        facts[f"{kind}type"].append((id_, f"{type_}type"))
        for trait in traits:
            facts[trait].append((id_,))
        return id_

    where = {}
    for name, (place, *traits) in receptacles.items():
        where[name] = (declare(name, "receptacle", traits), f"loc_bar_{place}")
        kinds[f"loc_bar_{place}"] = "location"
        facts["receptacleatlocation"].append(where[name])
    for name, (homes, *traits) in things.items():
        id_ = declare(name, "object", traits)
        facts["inreceptacle"] += [(id_, where[home][0]) for home in homes]
        facts["objectatlocation"] += [(id_, where[home][1]) for home in homes[:1]]
    facts["cancontain"] = sorted({(r, o) for _, r in facts["receptacletype"] for _, o in facts["objecttype"]})
    return Problem(kinds, dict(facts))


SMALL_ROOM = problem(
    {"desk 1": (1,), "shelf 1": (2,), "drawer 1": (3, "openable")},
    {"mug 1": (["desk 1"], "pickupable"), "book 1": (["drawer 1"], "pickupable")},
)
TREATABLE = ("pickupable", "cleanable", "heatable", "coolable")
AWKWARD_ROOM = problem(
    {
        "countertop 1": (1,),
        "drawer 1": (1, "openable"),
        "microwave 1": (2, "openable"),
        "fridge 1": (2, "openable"),
        "sinkbasin 1": (2,),
        "sink 1": (2,),
    },
    {
        "apple 1": (["countertop 1", "sinkbasin 1"], "sliceable", "iscool", *TREATABLE),
        "bowl 1": (["countertop 1"], "isreceptacleobject", *TREATABLE),
        "knife 1": (["drawer 1"], "pickupable"),
        "desklamp 1": (["countertop 1"], "toggleable"),
        "egg 1": ([], "pickupable"),
    },
)


def rules_of(folder):
    """The domain and grammar of a folder's games."""
    game = json.loads(min(folder.rglob(GAME)).read_bytes())
    return game["pddl_domain"], split_grammar(game["grammar"])[0]


def write_game(split, rules=UNKNOWN_RULES, task_id=TASK_ID, room=SMALL_ROOM, goal=PUT_MUG, **changes):
    sentence = goals.worded(goal, goals.TEMPLATES[goal.form][0]).text
    game = {
        "pddl_domain": rules[0],
        "grammar": rules[1].replace(SENTENCE_MARK, sentence),
        "pddl_problem": pddl.write_problem(room, goal),
        "solvable": True,
    }
    path = split / task_id / GAME
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(game | changes))
    return path


@cache
def small_games(real_folder):
    """One small game under the rules of the real ones."""
    split = real_folder.with_name(f"{real_folder.name}-small") / "valid_unseen"
    write_game(split, rules_of(real_folder))
    return split.parent
