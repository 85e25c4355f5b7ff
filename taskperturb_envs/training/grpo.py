"""Train a model on the worlds with TRL's GRPO."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from taskperturb_envs.core.errors import MissingExtra, UsageError, one_of, share, whole_number
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.datasets.replaced_samples import ReplacementTasks
from taskperturb_envs.envs.arguments import DataArgument, arguments_by_world
from taskperturb_envs.perturbations.holdout import KEPT, HoldoutArgument, refuse_across
from taskperturb_envs.perturbations.requests import requests_of
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.policies.models.backend import TrainedPrompting
from taskperturb_envs.policies.models.prompting.user_functions import names_function
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.runs.plan import draw_tasks

try:
    import accelerate
    import datasets
    import peft
    import torch
    import transformers
    import trl

    if tuple(map(int, trl.__version__.split(".")[:2])) < (1, 20):
        raise ImportError(f"TRL {trl.__version__} is installed, and it needs 1.20 or later, on Python 3.11")

    from taskperturb_envs.policies.models.local.checkpoint import Checkpoint, save_prompting
    from taskperturb_envs.training.episode_loss import EpisodeLoss
    from taskperturb_envs.training.loop import restore_generators
    from taskperturb_envs.training.rollouts import Experience, RolloutPlayer, Start, StepTokens, valid_starts
    from taskperturb_envs.training.saving import WholeSaves, explain_full_disk
except ImportError as error:
    raise MissingExtra.needed_by("GRPO", "grpo", error) from error

_GO_ON = "What was saved before is whole, and `train(resume_from_checkpoint=True)` goes on from it."
# The mean of equal rewards can differ from them by this much.
_ROUNDING = 1e-9
# Settings that the rollouts would ignore or break, each with the values that turn it off.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("top_k", "min_p", "use_vllm", "mask_truncated_completions"), (0, None)),
    **dict.fromkeys(("generation_kwargs", "model_init_kwargs"), (None, {})),
    **dict.fromkeys(("top_p", "repetition_penalty"), (1, None)),
    **dict.fromkeys(("deepspeed", "fsdp"), (None, False, "", [])),
}


class GRPOTrainer(EpisodeLoss, WholeSaves, trl.GRPOTrainer):  # type: ignore[misc]
    """Train with GRPO, where a group is `args.num_generations` episodes of one task, seed and perturbation.

    Args:
        model: A hub name or a folder.
        args: A `trl.GRPOConfig`, whose counts are of episodes. A forward pass holds
            `per_device_train_batch_size` steps, and `max_completion_length` limits each reply.
        perturbation: Each task is in the data once for each of these that has a valid form on it.
        episodes: The most tasks to draw from each world, or "all".
        holdout: Tasks and wordings that training must not see, as a swap's result either.
        env_args: Any other `gym.make` arguments. `reward` is "binary" unless it is set here.
        policy_args: `prompt`, `ask` and `max_prompt_chars`, as for an `hf:` policy.
        replace_rate: The share of the steps with a negative advantage that are trained on with a similar
            training task in their prompt. The paper's is 0.3, and 0 is plain GRPO.
        concurrency: The most episodes that each process plays at once.
        peft_config: TRL's own, as are `callbacks`. The other arguments are those of `diagnose`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        args: Any,
        *,
        env: str | Sequence[str] = "alfworld",
        perturbation: PerturbationArgument = ("none", "swap", "corrupt", "reword"),
        data: DataArgument = None,
        split: str = "train",
        episodes: int | str = 100,
        holdout: HoldoutArgument = None,
        env_args: Settings | None = None,
        policy_args: Settings | None = None,
        replace_rate: float = 0.0,
        concurrency: int = 8,
        peft_config: Any = None,
        callbacks: Sequence[Any] = (),
    ) -> None:
        _check(args)
        self._replace_rate = share("replace_rate", replace_rate)
        for key in policy_args or {}:
            one_of("policy argument", key, ("prompt", "ask", "max_prompt_chars"))
        if names_function((policy_args or {}).get("prompt")):
            raise UsageError("A trained folder cannot keep a function as its prompt. Use a template file.")
        name = os.fspath(model).removeprefix("hf:")
        start = Checkpoint.find_to_train(name)
        if start.base and args.beta and peft_config is None:
            raise UsageError(
                f"TRL's reference model would lack the adapter {name}. Give a peft_config, or set beta=0."
            )
        sampling = {
            "temperature": args.temperature,
            "max_tokens": args.max_completion_length,
            "chat_template_kwargs": args.chat_template_kwargs,
        }
        concurrency = whole_number("concurrency", concurrency, 1)
        settings = {"reward": "binary", **(env_args or {})}
        refuse_across(settings)
        if holdout:
            settings |= {"holdout": holdout, "side": KEPT}
        worlds = arguments_by_world(env, data, split, settings)
        requests = requests_of(perturbation)
        draws = draw_tasks(worlds, episodes, args.seed, requests)
        self._step_limit = max(draw.record["max_episode_steps"] for draw in draws)
        self._player = RolloutPlayer(start.name, {**(policy_args or {}), **sampling}, concurrency)
        # TRL hands a rollout only the `prompt` column, so that is a row's key. No model reads it.
        self._starts = {_key(row): row for row in valid_starts(draws, requests)}
        if len(self._starts) < (groups := args.generation_batch_size // args.num_generations):
            raise UsageError(
                f"A batch holds {groups} groups, and there are only {len(self._starts)} rows. "
                "Draw more episodes, or make the batch smaller."
            )
        self._replacements = {
            draw.name: ReplacementTasks(
                draw.name, (row.assignment for row in self._starts.values() if row.draw is draw)
            )
            for draw in draws
            if self._replace_rate
        }
        weights = start.model(torch.bfloat16 if peft_config and args.bf16 else torch.float32, merged=True)
        weights.requires_grad_(True).name_or_path = start.name
        with restore_generators():
            super().__init__(
                weights,
                reward_funcs=episode_reward,
                args=args,
                train_dataset=datasets.Dataset.from_list([_row(*item) for item in self._starts.items()]),
                processing_class=start.tokenizer(self._player.template_settings),
                callbacks=list(callbacks),
                peft_config=peft_config,
                rollout_func=lambda prompts, trainer: trainer._roll_out(prompts),
            )
        if self.is_deepspeed_enabled or self.is_fsdp_enabled:
            raise UsageError("Episodes differ in length, so each process needs the whole model. Use DDP.")

    def train(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            with explain_full_disk(self.args.output_dir, _GO_ON), restore_generators():
                # TRL shuffles and drops out with the global generators, which it seeds only when it is made.
                transformers.set_seed(self.args.seed + self.args.process_index)
                return super().train(*arguments, **keywords)
        finally:
            self._player.close()

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the model with its prompt, so that as an `hf:` policy it is asked as it was in training."""
        folder, settings = Path(output_dir or self.args.output_dir), self._player.agent.settings
        prompting = TrainedPrompting(
            settings["template"],
            settings["ask"] is not None,
            settings["max_tokens"],
            settings["max_prompt_chars"],
        )
        with explain_full_disk(folder, _GO_ON):
            super().save_model(output_dir, _internal_call)
            if self.args.should_save:
                save_prompting(folder, prompting)

    def _roll_out(self, prompts: Sequence[str]) -> dict[str, object]:
        starts = [self._starts[key] for key in prompts]
        seed = derive_seed(self.args.seed, self.state.global_step, self.args.process_index, prompts[0])
        model = self.accelerator.unwrap_model(self.model)
        with self.accelerator.autocast():
            unwrapped = model.get_base_model() if isinstance(model, peft.PeftModel) else model
            rollouts = self._player.play(unwrapped, starts, seed)
        if not any(rollout.steps for rollout in rollouts):
            raise UsageError(
                f"No prompt of {prompts[0]} fits. Lower max_completion_length, or use a longer context."
            )
        if self._replace_rate:
            self._replace_tasks(starts, rollouts, seed)
        self._rollouts = rollouts
        for rollout in rollouts:
            self._log_metric("episode_steps", len(rollout.steps))
        pad = self.processing_class.pad_token_id
        episodes = [rollout.steps or [StepTokens([pad], [pad])] for rollout in rollouts]
        replies = [[token for step in steps for token in step.completion_ids] for steps in episodes]
        return {
            "prompt_ids": [steps[0].prompt_ids for steps in episodes],
            "completion_ids": replies,
            "env_mask": [
                [int(bool(rollout.steps))] * len(reply)
                for rollout, reply in zip(rollouts, replies, strict=True)
            ],
            "reward": [rollout.reward for rollout in rollouts],
            "logprobs": None,
        }

    def _replace_tasks(self, starts: Sequence[Start], episodes: Sequence[Experience], seed: int) -> None:
        """Put other tasks in some prompts of the episodes whose advantage will be negative.

        TRL scores with the old and the reference model before it has the advantages, so their signs are
        found here. Every log-probability is then of the prompt that is trained on.
        """
        # A group can be spread over several processes.
        rewards = accelerate.utils.gather_object([episode.reward for episode in episodes])
        groups = np.reshape(rewards, (-1, self.num_generations))
        below = (groups < groups.mean(1, keepdims=True) - _ROUNDING).reshape(-1, len(episodes))
        worse = list(compress(zip(starts, episodes, strict=True), below[self.args.process_index]))
        done = self._player.replace_tasks(worse, self._replacements, self._replace_rate, seed)
        for sample in range(sum(len(episode.steps) for _, episode in worse)):
            self._log_metric("replaced", sample < done)


def episode_reward(reward: list[float], **columns: Any) -> list[float]:
    return reward


def _key(start: Start) -> str:
    key = f"{start.draw.name} {start.assignment.task_id} {start.request.name}"
    return f"{key} {start.request.variant}" if start.request.variant else key


def _row(key: str, start: Start) -> dict[str, object]:
    return {
        "prompt": key,
        "env": start.draw.name,
        "task_id": start.assignment.task_id,
        "seed": start.assignment.seed,
        "perturbation": start.request.name,
    }


def _check(args: Any) -> None:
    if not isinstance(args, trl.GRPOConfig):
        raise UsageError(f"args must be a trl.GRPOConfig, not {args!r:.80}.")
    for name, off in _UNSUPPORTED.items():
        if getattr(args, name) not in off:
            raise UsageError(
                f"Episodes are sampled as an hf: policy's are, which cannot heed {name}. Leave it unset."
            )
    if not args.temperature > 0:
        raise UsageError("temperature must be above 0, or all episodes of a group are the same.")
