"""Say why ScienceWorld's demonstrator takes a step.

It follows upstream's script, which knows where things are. Its reasons keep to the task and to what it has
seen, so a thing that only the script knows of goes unnamed.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from taskperturb_envs.core.reasons import counted, enumerated
from taskperturb_envs.core.spaces import History, Observation

_AIM = re.compile(r"Your task is to (.+?)(?:, which is located|\.(?!\d)|$)", re.DOTALL)
_ROOM = re.compile(r"(?:This (?:room|outside location) is called|You (?:move|teleport) to) the ([a-z ]+)\.")
_MOVED = re.compile(r"You move the (.+?) to the (.+?)\.")
_FOCUSED = re.compile(r"You focus on the (.+?)\.")
_MEASURED = re.compile(r"measures a temperature of (-?\d+) degrees")
_DETAIL = re.compile(r" in inventory|^(?:anode|cathode|terminal \d) in | (?:anode|cathode|terminal \d)$")
_PURPOSES = [
    (re.compile(command), purpose)
    for command, purpose in {
        r"open door to (.+)": "I open the door to {0}, so that I can go through",
        r"(?:go|teleport) (?:to )?(.+)": "I go on to {0}",
        r"look around": "I look around to see what is here now",
        r"(?:look at|look in|examine) (.+)": "I look at {0}, to see what state it is in",
        r"open (.+)": "I open {0}, to get at what is inside",
        r"close (.+)": "I close {0}",
        r"pick up (.+)": "I pick up {0}, to have it at hand",
        r"(?:put down|drop) (.+)": "I put down {0}",
        r"focus on (.+)": "The task has me show my choice by focusing, so I focus on {0}",
        r"move (.+?) to (.+ box)": "The task has my answer go in a box, so I move {0} to {1}",
        r"move (.+?) to (stove|oven|blast furnace)": "I move {0} to {1}, which can heat it",
        r"move (.+?) to (.*(?:freezer|fridge))": "I move {0} to {1}, which can cool it",
        r"move (.+?) to (sink)": "I move {0} to {1}, which can fill it with water",
        r"move (.+?) to (.+)": "I move {0} to {1}",
        r"(?:pour|dunk) (.+?) in(?:to)? (.+)": "I bring the contents of {0} and {1} together",
        r"mix (.+)": "I mix what is in {0}, so that it combines",
        r"activate (.+)": "I turn on {0}",
        r"deactivate (.+)": "I turn off {0} again",
        r"connect (.+?) to (.+)": "I connect {0} to {1} to build the circuit",
        r"disconnect (.+)": "I take {0} out of the circuit",
        r"use thermometer.* on (.+)": "I measure the temperature of {0}",
        r"use (.+?) on (.+)": "I use {0} on {1}",
        r"read (.+)": "I read {0} to learn what it says",
        r"wait\d*": "I wait, to give things time to change",
        r"\d+": "My last command fitted several things, so I pick one from the list",
    }.items()
]


@dataclass
class _Situation:
    """This is what the observations have told so far. `known` is all their text, after the task's."""

    known: str
    room: str = ""
    held: list[str] = field(default_factory=list)
    focus: str = ""
    degrees: str = ""

    def read(self, text: str) -> None:
        self.known += f"\n{text}"
        if found := _ROOM.search(text):
            self.room = found[1]
        elif found := _MOVED.search(text):
            self.held = [thing for thing in self.held if thing != found[1]]
            self.held += [found[1]] * (found[2] == "inventory")
        elif found := _FOCUSED.match(text):
            self.focus = found[1]
        elif found := _MEASURED.search(text):
            self.degrees = found[1]

    def named(self, thing: str) -> str:
        parts = _DETAIL.sub("", thing).split(" in ")
        seen = all(re.search(rf"\b{re.escape(part)}\b", self.known) for part in parts)
        return f"the {' in the '.join(parts)}" if seen else "what I expect to find"

    def told(self) -> str:
        facts = [
            self.room and ("am outside" if self.room == "outside" else f"am in the {self.room}"),
            self.held and f"hold {enumerated([f'the {thing}' for thing in self.held])}",
            self.focus and f"have focused on the {self.focus}",
            self.degrees and f"last measured {self.degrees} degrees",
        ]
        return f"I {enumerated([fact for fact in facts if fact])}." if any(facts) else ""


def reason(observation: Observation, history: History, action: str) -> str:
    """Say what the task is after, where play stands, and what the action is for."""
    task = observation["task"]
    situation = _Situation(task)
    for seen in (*(earlier for earlier, _ in history), observation):
        situation.read(seen["text"])
    purpose = "I take the next step of the experiment"
    for command, template in _PURPOSES:
        if found := command.fullmatch(action):
            purpose = template.format(*map(situation.named, found.groups()))
            break
    if repeats := sum(earlier == action for _, earlier in history):
        purpose += f". I have done that {counted(repeats, 'time')} so far"
    aim = f"I need to {found[1]}." if (found := _AIM.match(task)) else f"My task: {task.partition('. ')[0]}."
    return " ".join(filter(None, [aim, situation.told(), f"{purpose}."]))
