"""Choose the tokens of a batch of replies, each from its own seed, and tell when each is complete."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from taskperturb_envs.core.errors import NotFinite
from taskperturb_envs.policies.models.backend import Stop
from taskperturb_envs.policies.models.local.scoring import pad
from taskperturb_envs.policies.models.parsing.reasoning import open_block


class Draft:
    """A draft is one reply as it is being written after `prompt`. It is `complete` unless it was cut off."""

    def __init__(self, tokenizer: Any, ends: Sequence[int], prompt: str, seed: int, stop: Stop) -> None:
        self._tokenizer, self._ends, self._opening = tokenizer, ends, open_block(prompt)
        self._seed, self._stop = seed, stop
        self._generator: torch.Generator | None = None
        self.tokens: list[int] = []
        self.complete = False

    @property
    def text(self) -> str:
        # Reasoning marks can be special tokens, so only the ending is dropped.
        return self._opening + str(self._tokenizer.decode([t for t in self.tokens if t not in self._ends]))

    def add(self, token: int) -> None:
        self.tokens.append(token)
        self.complete = token in self._ends or self._stop(self.text)

    def draw(self, noise: torch.Tensor) -> None:
        """Fill `noise` with exponential draws, on its own device."""
        self._generator = self._generator or torch.Generator(noise.device).manual_seed(self._seed)
        noise.exponential_(generator=self._generator)


def add_tokens(drafts: Sequence[Draft], logits: torch.Tensor, temperature: float) -> None:
    """Add a token to each draft, from its row of `logits`."""
    logits = logits.float()
    if temperature:
        # The greatest logit plus Gumbel noise is a sample, and this way each row has a generator of its own.
        noise = torch.empty_like(logits)
        for draft, row in zip(drafts, noise, strict=True):
            draft.draw(row)
        logits = logits - temperature * noise.clamp_min(1e-20).log()
    greatest, tokens = logits.max(-1)
    # NaN would be taken for the likeliest token.
    if not greatest.isfinite().all():
        raise NotFinite("The model gave a likelihood that is not finite. Try dtype=float32.")
    for draft, token in zip(drafts, tokens.tolist(), strict=True):
        draft.add(token)


def write_afresh(
    model: Any, prompts: Sequence[list[int]], drafts: Sequence[Draft], max_tokens: int, temperature: float
) -> None:
    """Write the drafts from whole prompts, with Transformers' own loop, which knows every kind of cache."""

    def choose(input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        if rows := [row for row, draft in enumerate(drafts) if not draft.complete]:
            add_tokens([drafts[row] for row in rows], logits[rows], temperature)
        chosen = torch.tensor([draft.tokens[-1:] for draft in drafts], device=logits.device)
        return torch.zeros_like(logits).scatter_(1, chosen, 1)

    def complete(input_ids: torch.Tensor, logits: object, **keywords: object) -> torch.Tensor:
        return torch.tensor([draft.complete for draft in drafts], device=input_ids.device)

    ids, mask = pad(prompts, model.device, left=True)
    model.generate(
        input_ids=ids,
        attention_mask=mask,
        max_new_tokens=max_tokens,
        logits_processor=[choose],
        stopping_criteria=[complete],
    )
