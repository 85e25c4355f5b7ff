"""Keep a model's keys and values from call to call, so that it computes only the tokens that are new."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from rapidfuzz.distance import Prefix
from transformers import DynamicCache, DynamicLayer

from taskperturb_envs.policies.models.local.scoring import Along, cache_of, pad, positions

Slots = NDArray[np.int64]
"""Where each token's keys and values are kept. Slot 0 is padding, and stays zero."""
Choose = Callable[[Sequence[int], torch.Tensor], Sequence[int | None]]
"""Given rows and their logits, it returns each one's next token, or None if its reply has ended."""

MOST_BYTES, SHARE_OF_FREE_GPU = 2**32, 0.25
_PROMPTS_FOR_EACH_ROW = 4
"""A row may be asked more than once in a step, and may sit a batch out."""
_MOST_PADDING = 24
"""Another pass costs a CPU about as much as this many tokens."""
_MOST_IN_A_PASS, _GROWTH, _FEWEST_TOKENS = 2048, 64, 256


class _Prompt(NamedTuple):
    tokens: list[int]
    slots: Slots


class PrefixCache:
    """A prefix cache holds the latest prompts of one model, whose weights must not change meanwhile.

    Prompts that begin alike share those tokens' slots, so each is computed and kept once.
    """

    def __init__(self, model: Any, keyword: str, layers: Sequence[Any]) -> None:
        self._model, self._keyword = model, keyword
        # Each layer's keys and values, by head, slot and dimension.
        self._pools = [[torch.zeros_like(states[0]) for states in (one.keys, one.values)] for one in layers]
        self._prompts: list[_Prompt] = []
        self._size, self._widest = 1, 0
        pools = [pool for pair in self._pools for pool in pair]
        self.half_precision = any(pool.element_size() < 4 for pool in pools)
        self._capacity = min(
            _budget(device) // sum(pool.nbytes for pool in pools if pool.device == device)
            for device in {pool.device for pool in pools}
        )

    @classmethod
    def of(cls, model: Any) -> PrefixCache | None:
        """Return an empty cache, or None if the model's cannot be cut back to a prefix.

        That takes full attention in every layer, by the mask and the positions that it is given.
        """
        rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
        # LongRoPE rotates every key anew once the text is long.
        if not model.is_backend_compatible() or rope.get("rope_type") == "longrope":
            return None
        token = torch.zeros((1, 1), dtype=torch.long, device=model.device)
        output = model(input_ids=token, attention_mask=torch.ones_like(token), use_cache=True)
        for keyword, cache in cache_of(output).items():
            if type(cache) is DynamicCache and all(
                type(layer) is DynamicLayer and layer.get_seq_length() == 1 for layer in cache.layers
            ):
                found = cls(model, keyword, cache.layers)
                return found if found._capacity >= _FEWEST_TOKENS else None
        return None

    def holds(self, prompts: Sequence[list[int]]) -> bool:
        """Return whether there is room for all of these prompts at once."""
        ordered = sorted(prompts)
        return sum(map(len, ordered)) - sum(map(Prefix.similarity, ordered, ordered[1:])) <= self._capacity

    def generate(self, prompts: Sequence[list[int]], choose: Choose) -> None:
        """Continue the prompts with the tokens that `choose` gives. A row leaves the batch as it ends."""
        slots, logits = self._compute(prompts)
        index, mask = pad(slots, self._model.device, left=True)
        layers = [_GrowingLayer(pools, index) for pools in self._pools]
        rows = list(range(len(prompts)))
        while going := {place: t for place, t in enumerate(choose(rows, logits)) if t is not None}:
            # The last rows take the places of those that have ended, so that the others need not move.
            last = (place for place in reversed(going))
            order = [place if place in going else next(last) for place in range(len(going))]
            if len(order) < len(rows):
                rows, mask = [rows[place] for place in order], mask[order]
                for layer in layers:
                    layer.keep_rows(order)
            ids = torch.tensor([[going[place]] for place in order], device=mask.device)
            mask = torch.cat([mask, torch.ones_like(ids)], dim=1)
            logits = self._forward(layers, ids, mask, positions(mask)[:, -1:], 1)[:, 0]

    def read(self, prompts: Sequence[list[int]]) -> Along:
        """Return a function that yields the logits along each tail, after the prompt of its row."""
        slots, _ = self._compute(prompts)

        def along(rows: Sequence[int], tails: Sequence[list[int]]) -> Iterator[torch.Tensor]:
            trees = {row: _Tree() for row in rows}
            paths = [trees[row].add(tail[:-1]) for row, tail in zip(rows, tails, strict=True)]
            order = sorted(trees, key=lambda row: len(trees[row].tokens))
            logits: dict[int, torch.Tensor] = {}
            for group in _groups({row: len(trees[row].tokens) for row in order}):
                found = self._branch([slots[row] for row in group], [trees[row] for row in group])
                logits.update(zip(group, found, strict=True))
            return (logits[row][path] for row, path in zip(rows, paths, strict=True))

        return along

    def past(self, prompt: list[int], more: int) -> dict[str, DynamicCache]:
        """Return the model's argument with which one pass over `more` tokens continues a prompt."""
        (slots,), _ = self._compute([prompt])
        index = torch.from_numpy(np.pad(slots, (0, more)))[None]
        return self._argument([_PooledLayer(pools, index, more, None) for pools in self._pools])

    def _argument(self, layers: Sequence[Any]) -> dict[str, DynamicCache]:
        cache = DynamicCache()
        cache.layers = list(layers)
        return {self._keyword: cache}

    def _branch(self, slots: Sequence[Slots], trees: Sequence[_Tree]) -> torch.Tensor:
        """Return the logits of each tree's tokens, which all attend to one copy of its prompt."""
        device, dtype = self._model.device, self._model.dtype
        index, real = pad(slots, device, left=True)
        ids, _ = pad([tree.tokens for tree in trees], device, left=False)
        seen = torch.stack([tree.ancestors(ids.shape[1]) for tree in trees]).to(device)
        places = real.sum(1, keepdim=True) + seen.sum(2) - 1
        seen = torch.cat([real.bool()[:, None].expand(-1, ids.shape[1], -1), seen], dim=2)
        mask = torch.zeros_like(seen, dtype=dtype).masked_fill(~seen, torch.finfo(dtype).min)[:, None]
        index = torch.cat([index, torch.zeros_like(ids)], dim=1)
        layers = [_PooledLayer(pools, index, ids.shape[1], None) for pools in self._pools]
        return self._forward(layers, ids, mask, places, 0)

    def _compute(self, prompts: Sequence[list[int]]) -> tuple[list[Slots], torch.Tensor]:
        """Compute what is new of each prompt, and return its slots and the logits of its last token."""
        slots, new = self._allot(prompts)
        # A pass that fails leaves slots unwritten, and then nothing is kept.
        kept, self._prompts = self._prompts, []
        logits: dict[int, torch.Tensor] = {}
        for group in _groups(new):
            ids, real = pad([prompts[row][-new[row] :] for row in group], self._model.device, left=True)
            before, _ = pad([slots[row][: -new[row]] for row in group], ids.device, left=True)
            after, _ = pad([slots[row][-new[row] :] for row in group], ids.device, left=True)
            index, written = torch.cat([before, after], dim=1), real.nonzero().T
            layers = [_PooledLayer(pools, index, ids.shape[1], written) for pools in self._pools]
            mask = (index > 0).long()
            found = self._forward(layers, ids, mask, positions(mask)[:, -ids.shape[1] :], 1)
            logits.update(zip(group, found[:, 0], strict=True))
        self._prompts = kept
        return slots, torch.stack([logits[row] for row in range(len(prompts))])

    def _allot(self, prompts: Sequence[list[int]]) -> tuple[list[Slots], dict[int, int]]:
        """Give each prompt its slots, and return them with the number of tokens that each row is to compute.

        A row may rely on what an earlier one in that order computes. Each computes at least its last token.
        """
        known = [_longest_prefix(prompt, self._prompts) for prompt in prompts]
        added: list[_Prompt] = []
        slots, new, wanted = {}, {}, 0
        for row in sorted(range(len(prompts)), key=lambda row: len(known[row]) - len(prompts[row])):
            shared = max(_longest_prefix(prompts[row], added), known[row], key=len)
            missing = len(prompts[row]) - len(shared)
            # Negative numbers stand in until it is known which slots are free.
            slots[row] = np.concatenate([shared, -1 - np.arange(wanted, wanted + missing)])
            added.append(_Prompt(prompts[row], slots[row]))
            new[row], wanted = max(1, missing), wanted + missing
        free = self._make_room(added, wanted)
        for row_slots in slots.values():
            row_slots[row_slots < 0] = free[-1 - row_slots[row_slots < 0]]
        return [slots[row] for row in range(len(prompts))], new

    def _make_room(self, added: list[_Prompt], wanted: int) -> Slots:
        """Keep the added prompts and the latest others that fit, and return `wanted` or more free slots."""
        used = np.zeros(self._size, dtype=bool)
        for _, slots in added:
            used[slots[slots > 0]] = True
        self._widest = max(self._widest, len(added))
        earlier, self._prompts = self._prompts[: _PROMPTS_FOR_EACH_ROW * self._widest], []
        needed, kept = int(used.sum()) + wanted, []
        for prompt in earlier:
            if needed + (more := int((~used[prompt.slots]).sum())) <= self._capacity:
                used[prompt.slots], needed = True, needed + more
                kept.append(prompt)
        if needed >= self._size:
            size = 1 + min(self._capacity, needed * 3 // 2)
            for pools in self._pools:
                pools[:] = [torch.nn.functional.pad(p, (0, 0, 0, size - p.shape[1])) for p in pools]
            self._size = size
        self._prompts = added + kept
        return np.setdiff1d(np.arange(1, self._size), np.flatnonzero(used), assume_unique=True)

    def _forward(
        self, layers: Sequence[Any], ids: torch.Tensor, mask: torch.Tensor, places: torch.Tensor, last: int
    ) -> torch.Tensor:
        inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": places, **self._argument(layers)}
        logits: torch.Tensor = self._model(**inputs, use_cache=True, logits_to_keep=last).logits
        return logits


class _Tree:
    """A tree holds continuations of one prompt, and each beginning that they share only once."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._nodes: dict[tuple[int, ...], int] = {}
        self._paths: list[list[int]] = []

    def add(self, tokens: list[int]) -> list[int]:
        """Add a continuation, and return where in `self.tokens` its tokens are."""
        path = []
        for end, token in enumerate(tokens, 1):
            path.append(self._nodes.setdefault(tuple(tokens[:end]), len(self.tokens)))
            if path[-1] == len(self.tokens):
                self.tokens.append(token)
        self._paths.append(path)
        return path

    def ancestors(self, width: int) -> torch.Tensor:
        """Return whether each token is, or follows from, each other."""
        found = np.eye(width, dtype=bool)
        for path in self._paths:
            found[np.ix_(path, path)] = np.tri(len(path), dtype=bool)
        return torch.from_numpy(found)


class _PooledLayer(DynamicLayer):  # type: ignore[misc]
    """This cache layer serves one pass from the slots in `index`, whose last `new` columns the pass computes.

    It keeps the new tokens at the rows and columns in `written`.
    """

    def __init__(
        self, pools: Sequence[torch.Tensor], index: torch.Tensor, new: int, written: torch.Tensor | None
    ) -> None:
        super().__init__()
        device = pools[0].device
        self._pools, self._index, self._length = pools, index.to(device), index.shape[1] - new
        self._written = None if written is None else written.to(device)

    def get_seq_length(self) -> int:
        return self._length

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        both = []
        for pool, states in zip(self._pools, (keys, values), strict=True):
            if self._written is not None:
                # Before it is read, as one row may need what another has just computed.
                rows, columns = self._written
                pool[:, self._index[rows, self._length + columns]] = states[rows, :, columns].transpose(0, 1)
            both.append(_gather(pool, self._index))
            both[-1][:, :, self._length :] = states
        return tuple(both)


class _GrowingLayer(DynamicLayer):  # type: ignore[misc]
    """This cache layer leaves room to write in, where Transformers' copies itself for every token."""

    def __init__(self, pools: Sequence[torch.Tensor], index: torch.Tensor) -> None:
        super().__init__()
        roomy = torch.nn.functional.pad(index, (0, _GROWTH)).to(pools[0].device)
        self._both, self._length = [_gather(pool, roomy) for pool in pools], index.shape[1]

    def get_seq_length(self) -> int:
        return self._length

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        if self._length == self._both[0].shape[2]:
            self._both = [torch.nn.functional.pad(states, (0, 0, 0, _GROWTH)) for states in self._both]
        for states, new in zip(self._both, (keys, values), strict=True):
            states[:, :, self._length] = new[:, :, 0]
        self._length += 1
        return tuple(states[:, :, : self._length] for states in self._both)

    def keep_rows(self, order: Sequence[int]) -> None:
        for states in self._both:
            for place, source in enumerate(order):
                if place != source:
                    states[place] = states[source]
        self._both = [states[: len(order)] for states in self._both]


def _gather(pool: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """Return the states in these slots, by row, head, place and dimension."""
    heads, size, width = pool.shape
    flat = index[:, None] + size * torch.arange(heads, device=index.device)[:, None]
    return pool.view(-1, width).index_select(0, flat.flatten()).view(*flat.shape, width)


def _longest_prefix(tokens: list[int], prompts: Sequence[_Prompt]) -> Slots:
    found = (slots[: Prefix.similarity(tokens, known)] for known, slots in prompts)
    return max(found, key=len, default=np.zeros(0, dtype=np.int64))


def _groups(lengths: dict[int, int]) -> Iterator[list[int]]:
    """Split rows, in their order, into passes that hold little padding."""
    group: list[int] = []
    for row in lengths:
        together = [lengths[other] for other in (*group, row)]
        padded = max(together) * len(together)
        if group and (padded - sum(together) > _MOST_PADDING or padded > _MOST_IN_A_PASS):
            yield group
            group = []
        group.append(row)
    yield group


def _budget(device: torch.device) -> int:
    if device.type != "cuda":
        return MOST_BYTES
    # What training has freed stays with torch's allocator.
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int((torch.cuda.mem_get_info(device)[0] + spare) * SHARE_OF_FREE_GPU)
