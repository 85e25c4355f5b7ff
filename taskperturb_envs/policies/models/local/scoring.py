"""Score continuations of a prompt from its cache, and spare those that cannot win."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from rapidfuzz.distance import Prefix
from transformers import Cache

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.policies.models.local.tokens import encode

Along = Callable[[Sequence[int], Sequence[list[int]]], Iterable[torch.Tensor]]
"""Given rows of a batch of prompts and a tail for each, it returns the logits along each tail."""
Reader = Callable[[Sequence[list[int]]], Along]

_AT_ONCE, _HEAD_ROWS = 16, 8192
_SAMPLE = (
    "You are in the middle of a room. Looking quickly around you, you see a shelf, a desk and a bed. "
    "Your task is to put a mug on the desk. You go to the shelf, and take the mug from it."
)
_SEAM_CHARS, _AGREEING_TOKENS = 96, 6


def split_at_seam(
    tokenizer: Any, text: str, continuations: Sequence[str]
) -> tuple[list[int], list[list[int]]]:
    """Return the tokens that all continuations share but the last, and each one's tokens from there on.

    Tokens can merge across the seam, so the prompt ends where the whole texts first differ from it.
    """
    (alone,) = encode(tokenizer, [text])["input_ids"]
    # The prompt's end stands in for all of it, if it is read alike from well before the seam.
    for end in (text[-_SEAM_CHARS:], text):
        near, *wholes = encode(tokenizer, [end + more for more in ("", *continuations)])["input_ids"]
        start = min(Prefix.similarity(near, whole[:-1]) for whole in wholes) - 1
        if (
            start >= _AGREEING_TOKENS
            and near[start - _AGREEING_TOKENS :] == alone[start - _AGREEING_TOKENS - len(near) :]
        ):
            break
    return alone[: start - len(near)], [whole[start:] for whole in wholes]


class Race:
    """A race finds the likeliest of one prompt's continuations.

    `nlls` holds a lower bound for each, which is exact once it is scored.

    The first `len(bonuses)` compete for the least NLL less bonus, and the others are always scored. A pass
    over one also scores every other up to the token at which it differs, and more tokens only add to an NLL.
    """

    def __init__(self, tails: Sequence[list[int]], bonuses: Sequence[float], device: Any) -> None:
        self.tails, self.nlls, self._bonuses = tails, [0.0] * len(tails), bonuses
        self._ids, real = pad(tails, device, left=False)
        self._targets, self._open = real[:, 1:].bool(), set(range(len(tails)))

    def due(self, most: int) -> list[int]:
        """Return what to score next: all that must be, or else the `most` likeliest winners."""
        if forced := sorted(index for index in self._open if index >= len(self._bonuses)):
            return forced
        costs = [nll - bonus for nll, bonus in zip(self.nlls, self._bonuses, strict=False)]
        best = min((cost for index, cost in enumerate(costs) if index not in self._open), default=math.inf)
        return sorted((index for index in sorted(self._open) if costs[index] <= best), key=costs.__getitem__)[
            :most
        ]

    def learn(self, index: int, log_probabilities: torch.Tensor) -> None:
        """Take in a pass over `tails[index]`, by place and token."""
        steps = len(self.tails[index]) - 1
        followed = (self._ids[:, :steps] == self._ids[index, :steps]).cumprod(1).bool() & self._targets[
            :, :steps
        ]
        chosen = log_probabilities[:steps].gather(1, self._ids[:, 1 : steps + 1].T).T
        nlls = (-chosen.masked_fill(~followed, 0).sum(1)).tolist()
        if not all(map(math.isfinite, nlls)):
            raise UsageError("The model gave a likelihood that is not finite. Try dtype=float32.")
        for other, reached in enumerate(followed.sum(1).tolist()):
            if other in self._open and reached == len(self.tails[other]) - 1:
                self.nlls[other] = nlls[other]
                self._open.remove(other)
            elif other in self._open:
                self.nlls[other] = max(self.nlls[other], nlls[other])


def run_races(model: Any, along: Along, races: Sequence[Race]) -> None:
    for turn in count():
        # A model that is sure needs two or three passes, and one that is not gets ever larger ones.
        due = [(row, index) for row, race in enumerate(races) for index in race.due(2 ** max(0, turn - 1))]
        if not due:
            return
        for start in range(0, len(due), _AT_ONCE):
            batch = due[start : start + _AT_ONCE]
            tails = [races[row].tails[index] for row, index in batch]
            with _float32_logits(model):
                passes = along([row for row, _ in batch], tails)
            for (row, index), logits in zip(batch, passes, strict=True):
                races[row].learn(index, logits.float().log_softmax(-1))


def check_scoring(model: Any, tokenizer: Any, read: Reader, half_precision: bool) -> None:
    """Raise unless scores from a padded batch's cache are those of plain forward passes."""
    (ids,) = encode(tokenizer, [_SAMPLE])["input_ids"]
    if (seam := len(ids) - 6) < 2:
        raise UsageError(
            f"The tokenizer reads a paragraph as {len(ids)} tokens. Check that it is the model's."
        )
    prompts, tails = [ids[:seam], ids[: seam // 2]], [ids[seam:], [ids[seam], *ids[2:5]]]
    races = [Race(tails, (), model.device) for _ in prompts]
    advice = (
        f"with Transformers {transformers.__version__}. "
        "Upgrade Transformers, or try dtype=float32, or serve the model and use an openai: policy."
    )
    try:
        read([ids[: seam // 3]])
        run_races(model, read(prompts), races)
    except (UsageError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise UsageError(
            f"{type(model).__name__} cannot score from its cache ({error!r:.200}) {advice}"
        ) from error
    # Half precision rounds differently in a batch.
    nats, share = (1.0, 0.02) if half_precision else (0.02, 0.001)
    for prompt, race, index in zip(prompts, races, (1, 0), strict=True):
        whole = torch.tensor([prompt + tails[index]], device=model.device)
        logits = model(input_ids=whole, use_cache=False).logits[0, len(prompt) : -1].float()
        plain = torch.nn.functional.cross_entropy(logits, whole[0, len(prompt) + 1 :], reduction="sum").item()
        if not (gap := abs(race.nlls[index] - plain)) <= nats + share * plain:
            raise UsageError(
                f"{type(model).__name__}'s scores from its cache are {gap:.2f} nats off a plain "
                f"forward pass {advice}"
            )


def read_afresh(model: Any, prompts: Sequence[list[int]]) -> Along:
    """Compute whole prompts, for a model whose cache cannot be cut back. Each tail then gets a copy of it."""
    ids, mask = pad(prompts, model.device, left=True)
    inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions(mask)}
    cache = cache_of(model(**inputs, use_cache=True, logits_to_keep=1))

    def along(rows: Sequence[int], tails: Sequence[list[int]]) -> Any:
        index, copied = torch.tensor(rows, device=mask.device), copy.deepcopy(cache)
        next(iter(copied.values())).reorder_cache(index)
        ids, real = pad([tail[:-1] for tail in tails], mask.device, left=False)
        whole = torch.cat([mask[index], real], dim=1)
        places = positions(whole)[:, mask.shape[1] :]
        return model(input_ids=ids, attention_mask=whole, position_ids=places, **copied).logits

    return along


@contextmanager
def _float32_logits(model: Any) -> Iterator[None]:
    """Compute the last layer in float32, since bfloat16 rounds a logit near 20 to an eighth of a nat."""

    def again(head: Any, inputs: tuple[torch.Tensor], rounded: torch.Tensor) -> torch.Tensor:
        hidden = inputs[0].to(head.weight.device, torch.float32)
        logits = torch.cat([hidden @ rows.float().T for rows in head.weight.split(_HEAD_ROWS)], dim=-1)
        return (logits if head.bias is None else logits + head.bias).to(rounded.device)

    with ExitStack() as hooks:
        # An adapter wraps the layer, and a quantised one is of another class.
        for layer in model.get_output_embeddings().modules():
            if type(layer) is torch.nn.Linear and layer.weight.element_size() == 2:
                hooks.enter_context(layer.register_forward_hook(again))
        yield


def cache_of(output: Any) -> dict[str, Cache]:
    """Return an output's cache as a keyword argument, under whichever name this Transformers gives it."""
    return {name: value for name, value in output.items() if name in ("cache", "past_key_values")}


def pad(
    rows: Sequence[list[int] | NDArray[np.int64]], device: Any, left: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Pad rows of tokens to one length, and return them with a mask of the real tokens."""
    ids = np.zeros((len(rows), max(map(len, rows))), dtype=np.int64)
    mask = np.zeros_like(ids)
    for number, row in enumerate(rows):
        real = slice(ids.shape[1] - len(row), None) if left else slice(len(row))
        ids[number, real], mask[number, real] = row, 1
    return torch.from_numpy(ids).to(device), torch.from_numpy(mask).to(device)


def positions(mask: torch.Tensor) -> torch.Tensor:
    return (mask.cumsum(1) - 1).clamp_min(0)
