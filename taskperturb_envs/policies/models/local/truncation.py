"""Shorten a stored prompt. The oldest history goes first, and nothing else ever goes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.policies.models.local.tokens import Exchange, ExchangeTokens, tokenise
from taskperturb_envs.policies.models.prompting.prompts import PARTS, Prompt
from taskperturb_envs.results.episodes import UncheckedRow
from taskperturb_envs.results.examples import Section


def stored_prompt(row: UncheckedRow, column: str = "prompt") -> Prompt:
    """Return the prompt or perturbed prompt of an example, with its sections if it has any."""
    prompt, name = Prompt.of(row[column], []), column.replace("prompt", "sections")
    try:
        sections = [Section(part=s["part"], start=s["start"], end=s["end"]) for s in row.get(name) or ()]
        edges = [0, *(edge for s in sections for edge in (s["start"], s["end"])), len(prompt.text)]
        whole = all(isinstance(edge, int) for edge in edges)
        if whole and edges == sorted(edges) and all(section["part"] in PARTS for section in sections):
            return prompt._replace(sections=sections)
    except (LookupError, TypeError):
        pass
    raise DataError(f"{name} must list each part, start and end within {column}, in order")


def shorten(
    tokenizer: Any, prompts: Sequence[Prompt], exchanges: Sequence[Exchange], most_tokens: int
) -> tuple[list[Prompt], list[ExchangeTokens]] | None:
    """Drop the fewest lines or turns of history that make each prompt fit, and the same from each."""
    if prompts[0].roles:
        without, most = _without_turns, len(prompts[0].roles) // 2
    else:
        without = _without_lines
        most = 1 + max(
            sum(text.count("\n", s["start"], s["end"]) for s in sections if s["part"] == "history")
            for text, sections, *_ in prompts
        )

    def cut(lines: int) -> tuple[list[Prompt], list[ExchangeTokens]] | None:
        shorter = [without(prompt, lines) for prompt in prompts]
        both = zip(shorter, exchanges, strict=True)
        tokens = tokenise(tokenizer, [whole._replace(prompt=prompt.conversation) for prompt, whole in both])
        return (shorter, tokens) if all(len(side.ids) <= most_tokens for side in tokens) else None

    return cut(most) and cut(bisect_left(range(most), True, key=lambda lines: cut(lines) is not None))


def _without_turns(prompt: Prompt, turns: int, /) -> Prompt:
    """Drop a chat's oldest turns.

    A turn is a reply and what answers it. Those before the first section stay, and so does the last.
    """
    spans, begun = prompt.spans, prompt.sections[0]["start"]
    replies = [n for n, role in enumerate(prompt.roles) if role == "assistant" and spans[n][0] > begun]
    if not replies:
        return prompt
    first, kept = replies[0], replies[min(turns, len(replies) - 1)]
    low, high = spans[first][0], spans[kept][0]

    def moved(place: int) -> int:
        return min(place, low) + max(0, place - high)

    sections = [
        Section(part=s["part"], start=moved(s["start"]), end=moved(s["end"])) for s in prompt.sections
    ]
    messages = prompt.messages
    return Prompt.of(messages[:first] + messages[kept:], [s for s in sections if s["start"] < s["end"]])


def _without_lines(prompt: Prompt, lines: int, /) -> Prompt:
    text, sections, done = "", list[Section](), 0
    for section in prompt.sections:
        part, start, end = section["part"], section["start"], section["end"]
        text += prompt.text[done:start]
        value, done = prompt.text[start:end], end
        if part == "history" and lines:
            *dropped, rest = value.split("\n", lines)
            lines -= len(dropped)
            # A task that an old page printed stays, and must not run into what follows.
            after_task = bool(dropped) and any(
                s["part"] == "task" and s["end"] == len(text) for s in sections[-1:]
            )
            value = "\n" * after_task + ("" if lines else rest)
        if value:
            sections.append(Section(part=part, start=len(text), end=len(text) + len(value)))
        text += value
    return Prompt(text + prompt.text[done:], sections)
