"""Tell a language model how ALFWorld is played."""

from __future__ import annotations

from functools import cache

from taskperturb_envs.core.views import Briefing
from taskperturb_envs.worlds.alfworld.engine.dialects import Dialect


@cache
def briefing(dialect: Dialect) -> Briefing:
    """Brief in the game's dialect. No room has a ukulele or a trunk, so the example is nobody's task."""
    put = dialect.put_command.format(o="OBJECT", r="RECEPTACLE")
    rules = (
        "You are in a household, and act one step at a time to do a task. You can hold one object. "
        "The actions are: go to RECEPTACLE, open RECEPTACLE, close RECEPTACLE, "
        f"take OBJECT from RECEPTACLE, {put}, clean OBJECT with RECEPTACLE, heat OBJECT with RECEPTACLE, "
        "cool OBJECT with RECEPTACLE, use OBJECT, examine THING, inventory and look."
    )
    trunk, bench = ("loc 2", "loc 1") if dialect.arrives_at_place else ("trunk 1", "bench 1")
    example = f"""\
You are in the middle of a room. Looking quickly around you, you see a bench 1, and a trunk 1.
Your task is to: put a ukulele in bench.
> think: I must find a ukulele, and then carry it to the bench.
OK.
> go to trunk 1
You arrive at {trunk}. The trunk 1 is closed.
> open trunk 1
You open the trunk 1. The trunk 1 is open. In it, you see a ukulele 1.
> take ukulele 1 from trunk 1
You pick up the ukulele 1 from the trunk 1.
> go to bench 1
You arrive at {bench}. On the bench 1, you see nothing.
> {dialect.put_command.format(o="ukulele 1", r="bench 1")}
{dialect.put_reply.format(o="ukulele 1", r="bench 1")}"""
    return Briefing(rules, example)
