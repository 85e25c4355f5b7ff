"""Apply TRL's GRPO loss to episodes whose steps each have a prompt of their own.

To TRL an episode is one member of a group, and its completion is all of its replies in a row. So rewards,
advantages and logs are TRL's. No model reads that row: each reply is scored after its own prompt.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import accumulate
from typing import Any, Literal

import torch
from torch.nn.utils.rnn import pad_sequence
from typing_extensions import NotRequired, TypedDict

from taskperturb_envs.policies.models.local.scoring import pad
from taskperturb_envs.training.rollouts import Experience, StepTokens

_ByToken = Literal["old_per_token_logps", "ref_per_token_logps"]
_BY_TOKEN: tuple[_ByToken, ...] = ("old_per_token_logps", "ref_per_token_logps")


class _StepBatch(TypedDict):
    """This is TRL's batch for one pass, with a step in each row."""

    prompt_ids: torch.Tensor
    prompt_mask: torch.Tensor
    completion_ids: torch.Tensor
    completion_mask: torch.Tensor
    tool_mask: torch.Tensor
    advantages: torch.Tensor
    num_items_in_batch: torch.Tensor
    old_per_token_logps: NotRequired[torch.Tensor]
    ref_per_token_logps: NotRequired[torch.Tensor]


class EpisodeLoss:
    """This mixin gives `trl.GRPOTrainer` the loss. Its `rollout_func` puts the episodes in `_rollouts`."""

    args: Any
    accelerator: Any
    processing_class: Any
    current_gradient_accumulation_steps: float
    _rollouts: Sequence[Experience] = ()
    _step_limit: int

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        try:
            batch = super()._generate_and_score_completions(inputs)  # type: ignore[misc]
            return {**batch, "rollouts": list(self._rollouts)}
        finally:
            self._rollouts = ()

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Any, attention_mask: Any, logits_to_keep: int, **keywords: Any
    ) -> Any:
        """Score each reply of new episodes after its own prompt, for the model or the `ref_model`."""
        if not self._rollouts:
            return super()._get_per_token_logps_and_entropies(  # type: ignore[misc]
                model, input_ids, attention_mask, logits_to_keep, **keywords
            )
        found = torch.zeros(len(input_ids), logits_to_keep, device=input_ids.device)
        placed = _placed_steps(self._rollouts)
        for first in range(0, len(placed), size := self.args.per_device_train_batch_size):
            chunk = placed[first : first + size]
            for (step, row, span), logps in zip(
                chunk, self._logps(model, [s for s, _, _ in chunk]), strict=True
            ):
                found[row, span] = logps[: len(step.completion_ids)]
        return found, None, None

    def _compute_loss(self, model: Any, inputs: Any) -> torch.Tensor:
        """Return the loss of a batch of episodes.

        Every pass but the last is differentiated here, so that memory holds one pass at a time.
        """
        placed, size = _placed_steps(inputs["rollouts"]), self.args.per_device_train_batch_size
        # TRL gathers its figures at each pass, so all processes need the same passes.
        counts = self.accelerator.gather(torch.tensor([len(placed)], device=self.args.device)).tolist()
        most = max(1, *counts)
        # Dr. GRPO divides by a constant, so that an episode's length does not change its tokens' weight.
        steps = (
            size * self._step_limit if self.args.loss_type == "dr_grpo" else max(1, sum(counts) / len(counts))
        )
        done = 0.0
        for first in range(0, most, size):
            rows, last = min(size, most - first), first + size >= most
            batch = self._as_batch(inputs, placed[first : first + rows], rows)
            with nullcontext() if last else self._unsynced(model):
                loss = self._share_of_loss(model, batch, rows / steps)
                if not last:
                    self.accelerator.backward(loss)
                    done += loss.item()
        return loss + done

    def _share_of_loss(self, model: Any, batch: _StepBatch, share: float) -> torch.Tensor:
        """Return TRL's loss on one pass, scaled to its share of the batch.

        TRL divides a mean by the number of passes, and a sum over tokens by that and by the tokens.
        """
        whole = self.current_gradient_accumulation_steps
        self.current_gradient_accumulation_steps = whole / share
        tokens = batch["num_items_in_batch"] * share
        try:
            loss: torch.Tensor = super()._compute_loss(model, {**batch, "num_items_in_batch": tokens})  # type: ignore[misc]
            return loss
        finally:
            self.current_gradient_accumulation_steps = whole

    @contextmanager
    def _unsynced(self, model: Any) -> Iterator[None]:
        """Turn off the syncing of gradients, for a pass that does not end an optimiser step."""
        ends, self.accelerator.sync_gradients = self.accelerator.sync_gradients, False
        try:
            with self.accelerator.no_sync(model):
                yield
        finally:
            self.accelerator.sync_gradients = ends

    def _logps(self, model: Any, steps: Sequence[StepTokens]) -> torch.Tensor:
        """Return the log-probability of each reply's tokens, with 0 after its end."""
        prompts, prompt_mask = self._padded([step.prompt_ids for step in steps], left=True)
        replies, reply_mask = self._padded([step.completion_ids for step in steps], left=False)
        logps: torch.Tensor = super()._get_per_token_logps_and_entropies(  # type: ignore[misc]
            model, torch.cat([prompts, replies], 1), torch.cat([prompt_mask, reply_mask], 1), replies.shape[1]
        )[0]
        return logps.masked_fill(reply_mask == 0, 0)

    def _as_batch(
        self, inputs: Any, placed: Sequence[tuple[StepTokens, int, slice]], rows: int
    ) -> _StepBatch:
        """Return the steps as TRL's batch, with masked rows where this process has fewer than another."""
        blank = [self.processing_class.pad_token_id]
        filled = [*placed, *[(StepTokens(blank, blank), 0, slice(1))] * (rows - len(placed))]
        prompts, prompt_mask = self._padded([step.prompt_ids for step, _, _ in filled], left=True)
        replies, reply_mask = self._padded([step.completion_ids for step, _, _ in filled], left=False)
        batch: _StepBatch = {
            "prompt_ids": prompts,
            "prompt_mask": prompt_mask,
            "completion_ids": replies,
            "completion_mask": reply_mask,
            "tool_mask": reply_mask.clone(),
            "advantages": inputs["advantages"][[row for _, row, _ in filled]],
            "num_items_in_batch": inputs["num_items_in_batch"],
        }
        batch["tool_mask"][len(placed) :] = 0
        for key in _BY_TOKEN:
            if key in inputs:
                batch[key] = pad_sequence(
                    [inputs[key][row, span] for _, row, span in filled], batch_first=True
                )
        return batch

    def _padded(self, rows: Sequence[list[int]], left: bool) -> tuple[torch.Tensor, torch.Tensor]:
        ids, mask = pad(rows, self.args.device, left)
        return ids.masked_fill(mask == 0, self.processing_class.pad_token_id), mask


def _placed_steps(rollouts: Sequence[Experience]) -> list[tuple[StepTokens, int, slice]]:
    """Return each step with its place among TRL's completions. The shortest come first, to save padding."""
    placed = [
        (step, row, slice(end - len(step.completion_ids), end))
        for row, rollout in enumerate(rollouts)
        for step, end in zip(
            rollout.steps, accumulate(len(s.completion_ids) for s in rollout.steps), strict=True
        )
    ]
    return sorted(placed, key=lambda entry: len(entry[0].prompt_ids))
