"""This is the trainer of `train`, which counts what it spends, checks its values and saves checkpoints."""

from __future__ import annotations

import json
import math
import time
import warnings
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.distributed.tensor import DTensor

from taskperturb_envs.core.errors import NotFinite
from taskperturb_envs.core.version import FORMAT_VERSION
from taskperturb_envs.files.text import write_json
from taskperturb_envs.policies.models.backend import TrainedPrompting
from taskperturb_envs.policies.models.local.checkpoint import save_prompting
from taskperturb_envs.training.loss import floors, log_ratios
from taskperturb_envs.training.pair_loss import PairLoss
from taskperturb_envs.training.saving import WholeSaves
from taskperturb_envs.training.sharding import Sharding

SPENT = ("original_tokens", "perturbed_tokens", "padding_tokens", "cpu_seconds", "wall_seconds")
_OF_EXAMPLES = ("floor", "floor_active", "log_ratio")
_SUMMED = ("loss", "reply_nll", *_OF_EXAMPLES)
_SEEN = (*_SUMMED, "reply_tokens", "paired")
_WRAPPED = ("batch_sampler", "sampler")
_SPENT = "spent.json"
"""Written last, so that a checkpoint with this file is whole."""


class PairTrainer(PairLoss, WholeSaves, Sharding, transformers.Trainer):  # type: ignore[misc]
    """This trainer learns Task-Perturbed NLL.

    `spent` holds the totals of `SPENT` over all processes, for the optimiser steps alone. `prompting` is
    saved with the model, which makes each saved folder an `hf:` policy.
    """

    def __init__(self, prompting: TrainedPrompting | None = None, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.spent: dict[str, float] = dict.fromkeys(SPENT, 0)
        self._step, self._unlogged = Counter[str](), Counter[str]()
        self._began = (0.0, 0.0)
        self._prompting = prompting

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: Any) -> tuple[list[Any], Any]:
        if self.state.global_step >= self.state.max_steps:
            # Resumed from its very last checkpoint, the trainer would take one more step.
            self.control.should_training_stop = True
            return [], None
        # Resumed within an epoch, an older Accelerate would shuffle as for the first.
        sampler = self.callback_handler.train_dataloader
        while inner := next(filter(None, (getattr(sampler, name, None) for name in _WRAPPED)), None):
            sampler = inner
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(int(self.state.epoch or 0))
        self._began = (time.process_time(), time.perf_counter())
        return super().get_batch_samples(epoch_iterator, num_batches, device)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        loss, nlls = self._loss_parts(model, inputs, num_items_in_batch)
        ratios = log_ratios(nlls.original, nlls.perturbed).detach()
        found = floors(ratios, log_ratios(*inputs["reference"].T))
        sums = torch.stack([loss, nlls.learned, found.sum(), (found > 0).sum(), ratios.sum()]).tolist()
        self._step.update(dict(zip(_SUMMED, sums, strict=True)))
        self._step.update(inputs["spent"], reply_tokens=inputs["reply_tokens"], paired=inputs["paired"])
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
                logs.update({name: seen[name] / seen["paired"] for name in _OF_EXAMPLES})
            seen.clear()
        super().log(logs, start_time)

    def save_policy(self, folder: Path) -> None:
        self.save_model(str(folder), _internal_call=True)
        self.finish_checkpoint(folder)

    def finish_checkpoint(self, folder: Path) -> None:
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            if self._prompting:
                save_prompting(folder, self._prompting)
            if folder != Path(self.args.output_dir):
                write_json(folder / _SPENT, {"format_version": FORMAT_VERSION, **self.spent})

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


def whole_checkpoints(out: Path) -> dict[int, Path]:
    """Return the folder of each complete checkpoint by its step, oldest first."""
    found = {path.parent.name.partition("-")[2]: path.parent for path in out.glob(f"checkpoint-*/{_SPENT}")}
    return dict(sorted((int(step), folder) for step, folder in found.items() if step.isdecimal()))


def spent_at(checkpoint: Path) -> dict[str, float]:
    stored = json.loads((checkpoint / _SPENT).read_bytes())
    return {name: stored[name] for name in SPENT}


class CheckpointSaver(transformers.TrainerCallback):  # type: ignore[misc]
    """This callback ends each optimiser step, and saves the steps to `keep` where rotation leaves them."""

    def __init__(self, trainer: PairTrainer, keep: Collection[int]) -> None:
        self._trainer, self._keep = trainer, keep

    def on_train_begin(self, args: Any, state: Any, control: Any, **keywords: Any) -> None:
        if state.global_step == 0 and 0 in self._keep:
            self._trainer.save_policy(Path(args.output_dir, "step-0"))

    def on_step_end(self, args: Any, state: Any, control: Any, **keywords: Any) -> None:
        self._trainer.account()
        if state.global_step in self._keep:
            self._trainer.save_policy(Path(args.output_dir, f"step-{state.global_step}"))
        control.should_log |= state.global_step >= state.max_steps
