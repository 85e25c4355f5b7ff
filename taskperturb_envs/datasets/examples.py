"""This module makes an example of each step of a stored pair of episodes: one history under two tasks."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.core.version import FORMAT_VERSION
from taskperturb_envs.core.views import Briefing
from taskperturb_envs.datasets.stored import (
    DemonstratedEpisode,
    DemonstratedStep,
    Demonstration,
    StoredConversation,
)
from taskperturb_envs.policies.models.prompting.layout import LayoutPrompter, conversation_prompt
from taskperturb_envs.policies.models.prompting.prompts import Prompt, Prompter, cuts
from taskperturb_envs.policies.policy import Turn
from taskperturb_envs.results.episodes import Manifest
from taskperturb_envs.results.examples import Change, ExampleRow, Message

_LABELS = (
    "env",
    "data",
    "split",
    "task_id",
    "task_type",
    "cluster",
    "seed",
    "family",
    "kind",
    "privileged",
    "unverified",
)
SWAPPED = "swapped-episodes"
"""The perturbation of a stored win of a swapped task, which has the benchmark's task as its changed one."""
MULTI_TURN_KEYS = ("perturbed_reply_start", "perturbed_action_start", "conversation")
_TOKEN = re.compile(r"\w+|\W")

_Parts = tuple[str, str, str]
_Prompts = dict[tuple[int, bool], Prompt]


class StepExample(NamedTuple):
    """This is one step's training example.

    `serves_both` is whether the row's `perturbed_action` would do for the original task too. A `shortened`
    prompt has lost old steps, and `call_ids` are those of its conversation's tool calls.
    """

    row: ExampleRow
    serves_both: bool
    shortened: bool = False
    call_ids: Sequence[str] = ()


class ExampleMaker:
    """This makes the examples of stored pairs.

    `left_out` counts the steps that gave no example, by the reason.
    """

    def __init__(self, prompter: Prompter, most_chars: int | None, manifest: Manifest) -> None:
        self._prompter, self._most_chars = prompter, most_chars
        self._layout = prompter if isinstance(prompter, LayoutPrompter) else None
        self._briefings = {world["env"]: world["briefing"] for world in manifest["worlds"]}
        self._task: tuple[str, str, int | None] | None = None
        self._originals: list[tuple[Turn, _Prompts]] = []
        self.left_out = {"rejected_action": 0, "prompt_too_long": 0}

    def examples(self, pair: Demonstration) -> Iterator[StepExample]:
        original, perturbed, steps = pair["original"], pair["perturbed"], pair["steps"]
        if not (original and perturbed and steps):
            return
        swapped = pair["perturbation"] == SWAPPED
        if self._task != (task := (pair["env"], pair["task_id"], pair["variant"] if swapped else None)):
            self._task, self._originals = task, []
        start, other_start = (self._prompter.reply_start(side["task"]) for side in (original, perturbed))
        multi_turn = self._prompter.multi_turn
        more_keys = MULTI_TURN_KEYS if multi_turn or self._prompter.restates else ()
        shared: Any = {
            "format_version": FORMAT_VERSION,
            **{key: pair.get(key) for key in _LABELS},
            "swapped": swapped,
            "task": original["task"],
            "perturbed_task": perturbed["task"],
            "changed": changes(original["task"], perturbed["task"], original["spans"]),
            "reply_start": start,
            "reply_end": self._prompter.frame[1],
            **dict(zip(more_keys, (other_start, other_start, 0), strict=False)),
        }
        if "conversation" in pair:
            yield from self._retold(pair["conversation"], steps, shared)
            return
        briefing = Briefing(**(pair["briefing"] or self._briefings[pair["env"]]))
        replies = [self._replies(number, step, shared) for number, step in enumerate(steps)]
        said = ["".join(reply) for reply, _ in replies] if self._layout else []
        # A step that serves both tasks has the changed task's thought in the history of that task.
        retold = [
            "".join(other) if step["perturbed_action"] == step["action"] else text
            for text, (_, other), step in zip(said, replies, steps, strict=False)
        ]
        turns = zip(steps, _turns(steps, original, perturbed, briefing, retold), replies, strict=True)
        # A swapped episode can end early, and so have fewer steps than the task's next pair.
        if len(self._originals) < len(steps):
            self._originals = [(turn, {}) for turn in _turns(steps, original, original, briefing, said)]
        thinks, told = bool(self._layout and self._layout.has_thoughts), False
        for number, (step, turn, (reply, other_reply)) in enumerate(turns):
            if not step["accepted"]:
                self.left_out["rejected_action"] += 1
            elif not (prompts := self._prompts(*self._originals[number], turn)):
                self.left_out["prompt_too_long"] += 1
            else:
                prompt, other, shortened = prompts
                row = shared | {
                    "step": number,
                    "prompt": prompt.messages if multi_turn else prompt.text,
                    "action": reply[1],
                    "perturbed_prompt": other.messages if multi_turn else other.text,
                    "perturbed_action": step["perturbed_action"] and other_reply[1],
                    "decisive": step["decisive"],
                    "diverged": step["diverged"] or told,
                    "sections": prompt.sections,
                    "perturbed_sections": other.sections,
                }
                if self._layout:
                    row["reply_start"], row["reply_end"] = reply[0], reply[2]
                    row["perturbed_reply_start"] = row["perturbed_action_start"] = other_reply[0]
                yield StepExample(row, step["serves_both"], shortened)
            told |= thinks and step["perturbed_action"] != step["action"]

    def _replies(self, number: int, step: DemonstratedStep, shared: Any) -> tuple[_Parts, _Parts]:
        """Return the reply under each task. A changed task that has no action is given the step's."""
        action, other = step["action"], step["perturbed_action"] or step["action"]
        if not self._layout:
            return ("", action, ""), ("", other, "")
        thought = step.get("reason") or _plain_thought(number, shared["task"])
        other_thought = step.get("perturbed_reason") or _plain_thought(number, shared["perturbed_task"])
        return self._layout.reply(action, thought), self._layout.reply(other, other_thought)

    def _retold(
        self, told: StoredConversation, steps: Sequence[DemonstratedStep], shared: Any
    ) -> Iterator[StepExample]:
        messages, places = told["messages"], [reply["place"] for reply in told["replies"]]
        others = [
            old if new is None else Message(role=old["role"], content=new)
            for old, new in zip(messages, told["perturbed"], strict=True)
        ]
        sides = (messages, told["stated"]), (others, told["perturbed_stated"])
        stepwise = told.get("stepwise")
        for number, (step, reply) in enumerate(zip(steps, told["replies"], strict=True)):
            place, most = reply["place"], self._most_chars or math.inf
            first, earlier = (places[number - 1] + 1, []) if stepwise and number else (0, places[:number])
            shortened = (
                [conversation_prompt(side[first:place], earlier, kept, task) for side, task in sides]
                for kept, _ in cuts(len(earlier))
            )
            if not step["accepted"]:
                self.left_out["rejected_action"] += 1
            elif not (
                prompts := next((p for p in shortened if all(len(each.text) <= most for each in p)), None)
            ):
                self.left_out["prompt_too_long"] += 1
            else:
                text, retold = messages[place]["content"], others[place]["content"]
                start = retold[: reply["perturbed_start"]]
                other_start, written, _ = (
                    (start, retold[len(start) : reply["perturbed_end"]], "")
                    if reply["stands"]
                    else self._replies(number, step, shared)[1]
                )
                row = shared | {
                    "step": number,
                    "prompt": prompts[0].messages,
                    "action": text[reply["start"] : reply["end"]],
                    "perturbed_prompt": prompts[1].messages,
                    "perturbed_action": step["perturbed_action"] and written,
                    "decisive": step["decisive"],
                    "diverged": step["diverged"],
                    "sections": prompts[0].sections,
                    "perturbed_sections": prompts[1].sections,
                    "reply_start": text[: reply["start"]],
                    "reply_end": text[reply["end"] :],
                    "perturbed_reply_start": start,
                    "perturbed_action_start": other_start,
                    "conversation": told["number"],
                }
                is_cut = len(prompts[0].roles) < place - first
                yield StepExample(
                    row, step["serves_both"], is_cut, told.get("call_ids", [])[number * bool(stepwise) :]
                )

    def _prompts(
        self, turn: Turn, known: _Prompts, perturbed_turn: Turn
    ) -> tuple[Prompt, Prompt, bool] | None:
        """Return the prompt under each task and whether they were shortened, or None if they do not fit.

        Both lose the same steps, so that the task stays their only difference.
        """
        fill, most = self._prompter.fill, self._most_chars
        for cut in cuts(len(turn.history)):
            prompt = known.get(cut) or known.setdefault(cut, fill(turn, *cut))
            other = fill(perturbed_turn, *cut)
            if most is None or max(len(prompt.text), len(other.text)) <= most:
                return prompt, other, cut != (len(turn.history), True)
        return None


def _plain_thought(step: int, task: str) -> str:
    """Return the thought of a step that has no stored reason."""
    return f"I take step {step + 1} of my task: {task}"


def changes(text: str, new: str, spans: Sequence[Sequence[Any]]) -> list[Change]:
    tokens = _TOKEN.findall(text), _TOKEN.findall(new)
    old_ends, new_ends = (list(accumulate(map(len, side), initial=0)) for side in tokens)
    found: list[Change] = []
    for tag, first, last, new_first, new_last in Levenshtein.opcodes(*tokens).as_list():
        if tag == "equal":
            continue
        start, end, new_start = old_ends[first], old_ends[last], new_ends[new_first]
        if found and found[-1]["end"] == start:
            joined = found.pop()
            start, new_start = joined["start"], joined["perturbed_start"]
        found.append(
            {
                "slot": next((slot for slot, low, high in spans if low < end and start < high), ""),
                "start": start,
                "end": end,
                "perturbed_start": new_start,
                "perturbed_end": new_ends[new_last],
            }
        )
    return found


def _turns(
    steps: Sequence[DemonstratedStep],
    original: DemonstratedEpisode,
    episode: DemonstratedEpisode,
    briefing: Briefing,
    replies: Sequence[str],
) -> list[Turn]:
    task, turns = episode["task"], []
    history: list[tuple[Observation, str]] = []
    for number, step in enumerate(steps):
        text, offered = episode["observations"][number], episode["offered"][number]
        observation: Observation = {
            "task": task,
            "text": original["observations"][number] or "" if text is None else text,
            "actions": tuple(original["offered"][number] or () if offered is None else offered),
        }
        turns.append(Turn(observation, history, 0, briefing, (), None, replies[:number]))
        history = [*history, (observation, step["action"])]
    return turns
