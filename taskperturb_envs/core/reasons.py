"""This module words the reasons that a demonstrator can give for a step in any world."""

from __future__ import annotations

from collections.abc import Sequence

from taskperturb_envs.core.spaces import History, Observation


def plain_reason(observation: Observation, history: History, action: str) -> str:
    """Say what the task is, how far play has come and what comes next, and claim nothing else."""
    so_far = (
        f'My last action, number {len(history)}, was "{history[-1][1]}"' if history else "I have just begun"
    )
    return f'My task is "{quotation(observation["task"], 200)}". {so_far}, and next comes "{action}".'


def reason_to_ask(observation: Observation, history: History) -> str:
    """Say why a task that cannot be done as it is shown calls for a question."""
    task = quotation(observation["task"], 200)
    fault = (
        f'The task reads "{task}", which gives me no one thing that I can do' if task else "I have no task"
    )
    if not history:
        return f"{fault}, so I ask before I begin."
    return f"{fault}, so after {counted(len(history), 'step')} I ask before I go on."


def quotation(text: str, most: int) -> str:
    """Put a text on one line, and cut it after a word if it is longer than `most` characters."""
    line = " ".join(text.split()).removesuffix(".")
    return line if len(line) <= most else line[:most].rsplit(" ", 1)[0] + " ..."


def counted(number: int, noun: str) -> str:
    """Word a number of things, as in "1 place" and "2 places"."""
    return f"{number} {noun}{'s' * (number != 1)}"


def enumerated(items: Sequence[str]) -> str:
    """Word a list, as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
