"""This is the trainer of `train`, which counts what it spends and stops at a value that is not finite."""

from __future__ import annotations

import math
import time
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.distributed.tensor import DTensor

from taskperturb_envs.core.errors import NotFinite
from taskperturb_envs.training.pair_loss import PairLoss
from taskperturb_envs.training.saving import WholeSaves
from taskperturb_envs.training.sharding import Sharding

SPENT = ("original_tokens", "perturbed_tokens", "padding_tokens", "cpu_seconds", "wall_seconds")
_SEEN = ("loss", "reply_nll", "reply_tokens", "gap", "margin_met", "paired")


class PairTrainer(PairLoss, WholeSaves, Sharding, transformers.Trainer):  # type: ignore[misc]
    """This trainer learns Task-Perturbed NLL.

    `spent` holds the totals of `SPENT` over all processes, for the optimiser steps alone.
    """

    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.spent: dict[str, float] = dict.fromkeys(SPENT, 0)
        self._step, self._unlogged = Counter[str](), Counter[str]()
        self._began = (0.0, 0.0)
        self.label: Callable[[Path], None] = lambda folder: None

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: Any) -> tuple[list[Any], Any]:
        if self.state.global_step >= self.state.max_steps:
            # Resumed from its very last checkpoint, the trainer would take one more step.
            self.control.should_training_stop = True
            return [], None
        self._began = (time.process_time(), time.perf_counter())
        return super().get_batch_samples(epoch_iterator, num_batches, device)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        loss, replies, gaps = self._loss_parts(model, inputs, num_items_in_batch)
        sums = torch.stack([loss, replies.sum(), gaps.sum(), (gaps >= self._margin).sum()]).tolist()
        self._step.update(dict(zip(("loss", "reply_nll", "gap", "margin_met"), sums, strict=True)))
        self._step.update(inputs["spent"], reply_tokens=int(inputs["learned"].sum()), paired=len(gaps))
        return loss

    def account(self) -> None:
        """End an optimiser step. Every process gets the same sums, and so all stop together."""
        step: dict[str, float] = dict(self._step)
        self._step.clear()
        step["cpu_seconds"] = time.process_time() - self._began[0]
        step["wall_seconds"] = (time.perf_counter() - self._began[1]) / self.args.world_size
        if self.args.world_size > 1:
            sums = torch.tensor([step[name] for name in (*SPENT, *_SEEN)], device=self.args.device)
            step = dict(zip((*SPENT, *_SEEN), self.accelerator.reduce(sums, "sum").tolist(), strict=True))
        if not math.isfinite(step["loss"]):
            raise NotFinite(f"The loss is not finite at step {self.state.global_step}.")
        for name in SPENT:
            self.spent[name] += round(step[name]) if name.endswith("tokens") else step[name]
        self._unlogged.update({name: step[name] for name in _SEEN})

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs and (seen := self._unlogged):
            if seen["reply_tokens"]:
                logs["nll"] = seen["reply_nll"] / seen["reply_tokens"]
            if seen["paired"]:
                logs.update({name: seen[name] / seen["paired"] for name in ("gap", "margin_met")})
            seen.clear()
        super().log(logs, start_time)

    def finish_checkpoint(self, folder: Path) -> None:
        self.label(folder)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        trained = (
            p.to_local() if isinstance(p, DTensor) else p for p in self.model.parameters() if p.requires_grad
        )
        broken = sum(not weight.isfinite().all() for weight in trained)
        if self.accelerator.reduce(torch.tensor(broken, device=self.args.device), "sum"):
            raise NotFinite(f"The weights are not finite after step {self.state.global_step}.")
        with warnings.catch_warnings():
            # PEFT says this of a base that is itself an adapter. We never change the vocabulary.
            warnings.filterwarnings("ignore", ".*will assume that the vocabulary was not modified")
            super().save_model(output_dir, _internal_call)
