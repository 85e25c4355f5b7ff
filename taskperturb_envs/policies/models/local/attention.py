"""Measure where a Hugging Face model looks while it writes an action."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from transformers import Cache

from taskperturb_envs.core.errors import NotFinite, UsageError
from taskperturb_envs.policies.models.local.chat_templates import model_text
from taskperturb_envs.policies.models.local.prefix_cache import PrefixCache
from taskperturb_envs.policies.models.local.scoring import cache_of
from taskperturb_envs.policies.models.local.tokens import ATTENDED, FINER, Exchange, encode, tokenise
from taskperturb_envs.policies.models.prompting.prompts import PARTS, Prompt
from taskperturb_envs.results.episodes import Attention

_CHUNK = 128
"""The prompt goes in this many tokens at a time, so that no layer ever builds its full matrix."""
_REST = len(PARTS)


def measure_attention(
    model: Any, tokenizer: Any, asked: Sequence[tuple[Prompt, Exchange]], prefixes: PrefixCache | None = None
) -> list[Attention]:
    """Return each action's `tokens` by part, and its `share` by part and layer.

    A share is a mean over heads and the action's tokens. What `prefixes` holds is not computed again.
    """
    found: list[Attention] = []
    every = tokenise(tokenizer, [exchange for _, exchange in asked])
    for (prompt, exchange), (ids, reply, first, last) in zip(asked, every, strict=True):
        if first == last:
            raise UsageError(f"The action {exchange.action!r} has no tokens, so it has no attention.")
        # A token is written from the place before it.
        parts = np.array([*_parts(tokenizer, prompt), *[_REST] * (last - 1 - reply)])
        before = ids[: first - 1]
        past = prefixes.past(before, last - first) if prefixes and before and prefixes.holds([before]) else {}
        with _readable(model):
            weights = _weights(model, ids[: last - 1], first - 1, past)
        # Where no section marks them, the actions and the format are in the rest, and have no share of 0.
        unmarked = () if any(section["part"] in FINER for section in prompt.sections) else FINER
        masks = {name: parts == index for index, name in enumerate(ATTENDED) if name not in unmarked}
        shares = {name: weights[:, masks[name]].sum(1) for name in PARTS if name in masks}
        # Some models also attend to a learned sink, which is no token.
        shares["rest"] = np.clip(1 - sum(shares.values()), 0, 1)
        found.append(
            {
                "tokens": {name: int(mask.sum()) for name, mask in masks.items()},
                "share": {name: [float(f"{x:.5g}") for x in layers] for name, layers in shares.items()},
            }
        )
    return found


def _parts(tokenizer: Any, prompt: Prompt) -> list[int]:
    """Label each prompt token with the first of `ATTENDED` that it holds more than white space of."""
    text = model_text(tokenizer, prompt.conversation)
    by_character = np.full(len(prompt.text), _REST)
    for section in prompt.sections:
        by_character[section["start"] : section["end"]] = PARTS.index(section["part"])
    labels, place = [_REST] * len(text), len(text)
    for start, end in reversed(prompt.spans):
        # Some chat templates trim a message.
        body = prompt.text[start:end].strip()
        if (place := text.rfind(body, 0, place)) < 0:
            raise UsageError("The model's chat template rewrites the prompt, so its parts cannot be found.")
        labels[place : place + len(body)] = by_character[prompt.text.index(body, start) :][
            : len(body)
        ].tolist()
    return [
        min([labels[i] for i in range(left, right) if not text[i].isspace()] or labels[left:right] or [_REST])
        for left, right in encode(tokenizer, [text]).encodings[0].offsets
    ]


def _weights(model: Any, ids: list[int], start: int, cache: Mapping[str, Cache]) -> Any:
    """Return, by layer and token, the mean attention that the token gets from `ids[start:]`.

    The `cache` has the tokens before those, or is empty.
    """
    tokens = torch.tensor([ids], device=model.device)
    for chunk in tokens[:, :start].split(_CHUNK, dim=1) if start and not cache else ():  # type: ignore[no-untyped-call]
        output = model(input_ids=chunk, use_cache=True, logits_to_keep=1, **cache)
        cache = cache_of(output)
    output = model(
        input_ids=tokens[:, start:], use_cache=True, logits_to_keep=1, output_attentions=True, **cache
    )
    layers = [layer for layer in output.get("attentions") or () if layer is not None]
    if not layers or (start and not cache):
        raise UsageError(f"{type(model).__name__} gives no attention weights. Leave attention out.")
    weights = np.zeros((len(layers), len(ids)))
    for row, layer in zip(weights, layers, strict=True):
        # A sliding window keeps only the latest keys.
        row[-layer.shape[-1] :] = layer[0].float().mean((0, 1)).cpu().numpy()
    if not np.isfinite(weights).all():
        raise NotFinite("The model's attention is not finite.")
    return weights


@contextmanager
def _readable(model: Any) -> Iterator[None]:
    """Switch to eager attention, which alone gives its weights.

    The model is left as it was, as it may be in training.
    """
    kernel, modes = model.config._attn_implementation, [(m, m.training) for m in model.modules()]
    model.set_attn_implementation("eager")
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        model.set_attn_implementation(kernel)
        for module, training in modes:
            module.training = training
