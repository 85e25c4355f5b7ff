"""Tell a language model how ScienceWorld is played."""

from __future__ import annotations

from taskperturb_envs.core.views import Briefing

_RULES = (
    "You are in a house with a workshop, a greenhouse and a foundry, and act one step at a time to do a "
    "science task. The actions are: look around, look at OBJ, look in OBJ, read OBJ, inventory, open OBJ, "
    "close OBJ, go to LOCATION, {teleport}pick up OBJ, put down OBJ, move OBJ to OBJ, pour OBJ in OBJ, "
    "dunk OBJ in OBJ, mix OBJ, activate OBJ, deactivate OBJ, use OBJ on OBJ, {electricity}eat OBJ, "
    "flush OBJ, focus on OBJ, wait1 (one tick), wait (ten ticks) and task. Put an object's name for OBJ. "
    "Focus only on what the task tells you to: a wrong focus can lose it. "
    "If an action is ambiguous, reply with the number of the one that you mean."
)
# No room has a ukulele or a trunk, so the example is nobody's task.
_EXAMPLE = """\
Your task is to find a ukulele. First, focus on it. Then, move it to the trunk in the bedroom.
This room is called the hallway. In it, you see: the agent, a ukulele. You also see: A door to the bedroom.
> think: The ukulele is here. I must focus on it, and then carry it to the bedroom.
OK.
> focus on ukulele
You focus on the ukulele.
> pick up ukulele
You move the ukulele to the inventory.
> open door to bedroom
The door is now open.
> go to bedroom
You move to the bedroom.
> move ukulele to trunk
You move the ukulele to the trunk."""


def briefing(simplifications: str) -> Briefing:
    """Brief alike for every task. So "easy" lists `connect`, which only the electrical tasks keep."""
    teleports = "teleportAction" in simplifications or simplifications == "easy"
    rules = _RULES.format(
        teleport="teleport to LOCATION, " if teleports else "",
        electricity="" if "noElectricalAction" in simplifications else "connect OBJ to OBJ, disconnect OBJ, ",
    )
    return Briefing(rules, _EXAMPLE)
