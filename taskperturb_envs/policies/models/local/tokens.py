"""Tokenise a prompt and its reply for a Hugging Face model, alike for play, training and attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.policies.models.local.chat_templates import model_text, reply_opening
from taskperturb_envs.policies.models.parsing.actions import THOUGHT
from taskperturb_envs.policies.models.prompting.conversation import Conversation, plain_text
from taskperturb_envs.policies.models.prompting.prompts import PARTS, Prompter
from taskperturb_envs.results.episodes import UncheckedRow

ATTENDED = (*PARTS, "rest")
FINER = ("actions", "format")
"""The parts that only some prompts mark. In the others they belong to the rest."""
_STARTS = {
    ("prompt", "action"): ("reply_start",),
    ("perturbed_prompt", "action"): ("perturbed_reply_start", "reply_start"),
    ("perturbed_prompt", "perturbed_action"): ("perturbed_action_start", "reply_start"),
}


class Exchange(NamedTuple):
    """An exchange is a prompt and its reply, which is `start + action + end`."""

    prompt: Conversation
    start: str
    action: str
    end: str

    @classmethod
    def of(cls, row: UncheckedRow, prompt: str = "prompt", action: str = "action") -> Exchange:
        """Read an exchange from these columns of an example.

        Where it names no frame, its prompt tells which it asks for.
        """
        text = row[prompt] if isinstance(row[prompt], str) else plain_text(row[prompt]) + "{messages}"
        start, end = Prompter(text, ask=False).frame
        if not start and f'"{THOUGHT}"' in text:
            start, end = Prompter.of("react", ask=False, reasons=False).frame
        starts = [*(row.get(name) for name in _STARTS[prompt, action]), start]
        stored_end = row.get("reply_end")
        return cls(
            row[prompt],
            next(given for given in starts if given is not None),
            row[action],
            end if stored_end is None else stored_end,
        )


class ExchangeTokens(NamedTuple):
    """This holds the token ids of a prompt and its reply.

    `ids[reply:]` is the reply with its end-of-text token, and `ids[first:last]` is the action alone.
    """

    ids: list[int]
    reply: int
    first: int
    last: int


def encode(tokenizer: Any, texts: Sequence[str]) -> Any:
    """Tokenise texts, and add special tokens only if there is no chat template to write them."""
    plain = tokenizer.chat_template is None
    return tokenizer(list(texts), add_special_tokens=plain, verbose=False, return_attention_mask=False)


def turn_ending(tokenizer: Any, end: str) -> str:
    """Return what follows the action in a reply.

    A chat template closes a turn with its own token, so a reply among messages needs no line end.
    """
    return end if tokenizer.chat_template is None else end.rstrip()


def tokenise(tokenizer: Any, exchanges: Sequence[Exchange]) -> list[ExchangeTokens]:
    if not tokenizer.is_fast:
        raise UsageError(
            f"{type(tokenizer).__name__} cannot tell which tokens are the action's. "
            "Use a model that has a tokenizer.json."
        )
    if not exchanges:
        return []
    texts = [model_text(tokenizer, exchange.prompt) for exchange in exchanges]
    # The reply closes a reasoning block that the template opens, as the model must when it plays.
    exchanges = [
        exchange._replace(
            start=reply_opening(tokenizer, text, exchange.start),
            end=exchange.end if isinstance(exchange.prompt, str) else turn_ending(tokenizer, exchange.end),
        )
        for exchange, text in zip(exchanges, texts, strict=True)
    ]
    replies = [exchange.start + exchange.action + exchange.end for exchange in exchanges]
    prompts = encode(tokenizer, texts)["input_ids"]
    wholes = encode(tokenizer, [text + reply for text, reply in zip(texts, replies, strict=True)])
    ending = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
    found = []
    for row, (exchange, prompt, ids) in enumerate(zip(exchanges, prompts, wholes["input_ids"], strict=True)):
        spans, start = wholes.encodings[row].offsets[len(prompt) :], len(texts[row])
        if ids[: len(prompt)] != prompt:
            # Tokens merged across the seam, which they cannot do when the model writes the reply.
            alone = tokenizer(replies[row], add_special_tokens=False, return_offsets_mapping=True)
            ids, spans, start = prompt + alone["input_ids"], alone["offset_mapping"], 0
        first, last = _action_tokens(exchange.action, start + len(exchange.start), spans)
        found.append(ExchangeTokens(ids + ending, len(prompt), len(prompt) + first, len(prompt) + last))
    return found


def _action_tokens(action: str, start: int, spans: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """Return the range of the tokens that spell an action.

    A token that the action shares with the frame counts if it holds a letter or digit of the action.
    """
    indices = [
        index
        for index, (left, right) in enumerate(spans)
        if (inside := action[max(left - start, 0) : max(right - start, 0)])
        and (len(inside) == right - left or any(map(str.isalnum, inside)))
    ]
    return (indices[0], indices[-1] + 1) if indices else (0, 0)
