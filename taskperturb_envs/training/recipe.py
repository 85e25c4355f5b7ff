"""This module holds what a training run is asked to do, and checks it before anything is loaded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from taskperturb_envs.core.errors import UsageError, at_least, one_of, switch, whole_number
from taskperturb_envs.policies.models.local.chat_templates import template_settings
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.training.loss import PAPER_WEIGHT

NEAREST, SWAP = "nearest", "swap"
DEFAULT_BATCH_SIZE = 8
FULL_RATE, LORA_RATE = 2e-5, 2e-4
_MOST_SEED = 2**32 - 1
_OWN_FLAGS = {
    "output_dir": "out",
    "seed": "seed",
    "max_steps": "steps",
    "num_train_epochs": "epochs",
    "per_device_train_batch_size": "batch_size",
    "learning_rate": "learning_rate",
}
_FIXED = {
    "remove_unused_columns": False,
    "label_smoothing_factor": 0.0,
    "average_tokens_across_devices": True,
    "auto_find_batch_size": False,
    "save_only_model": False,
    "eval_strategy": "no",
    "eval_on_start": False,
    "resume_from_checkpoint": None,
}
"""Other values would be ignored, or would break the loss or resuming."""


@dataclass(frozen=True)
class Recipe:
    """A recipe holds a training run's settings, whose fields are the arguments of `train`.

    `split` is one whose examples are learned beside the train split's. A run that is not `screened` learns
    every row of its file, repeats included. With no `weight` there is no `replacement` or `reference`.
    """

    weight: float = PAPER_WEIGHT
    replacement: str | None = NEAREST
    reference: str | None = None
    imitate: bool = False
    lora: int = 0
    dtype: str | None = None
    fsdp: bool = False
    max_length: int | None = None
    seed: int = 0
    steps: int | None = None
    epochs: float | None = None
    batch_size: int = DEFAULT_BATCH_SIZE
    learning_rate: float | None = None
    keep: Sequence[int] = ()
    attention_every: int | None = None
    chat_template_kwargs: Mapping[str, object] | None = None
    trainer_args: Settings = field(default_factory=dict)
    split: str = "train"
    screened: bool = True

    def __post_init__(self) -> None:
        one_of("replacement", self.replacement, (NEAREST, SWAP))
        switch("imitate", self.imitate)
        switch("fsdp", self.fsdp)
        # By default, weights that are trained stay in float32, where small updates are not rounded away.
        usual = "bfloat16" if self.lora and self.trainer_args.get("bf16") else "float32"
        object.__setattr__(self, "dtype", one_of("dtype", self.dtype or usual, ("float32", "bfloat16")))
        if self.dtype == "bfloat16" and self.trainer_args.get("fp16"):
            raise UsageError("fp16 needs float32 weights. Leave out either it or dtype.")
        for name in ("weight", "epochs", "learning_rate"):
            if (value := getattr(self, name)) is not None or name == "weight":
                object.__setattr__(self, name, at_least(name, value, 0))
        if not self.weight:
            object.__setattr__(self, "replacement", None)
            object.__setattr__(self, "reference", None)
        for name, least in {"lora": 0, "seed": 0, "batch_size": 1}.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        for name in ("max_length", "steps", "attention_every"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, 1))
        object.__setattr__(self, "keep", sorted({whole_number("A step to keep", n, 0) for n in self.keep}))
        object.__setattr__(self, "chat_template_kwargs", template_settings(self.chat_template_kwargs) or None)
        if self.seed > _MOST_SEED:
            raise UsageError(f"seed must be at most {_MOST_SEED}.")
        if self.epochs == 0 or (self.steps and self.epochs):
            raise UsageError("Give either steps or epochs, above 0.")
        for key, value in self.trainer_args.items():
            if key in _OWN_FLAGS:
                raise UsageError(f"Set {_OWN_FLAGS[key]} instead of the trainer argument {key}.")
            if key in _FIXED and value != _FIXED[key]:
                raise UsageError(f"The trainer argument {key} must stay {_FIXED[key]!r}. Leave it out.")

    def training_arguments(self) -> dict[str, object]:
        default_rate = LORA_RATE if self.lora else FULL_RATE
        return {
            "report_to": "none",
            "logging_steps": 10,
            "save_steps": 200,
            # The newest may be half written, or hold the weights that gave a loss that is not finite.
            "save_total_limit": 2,
            **self.trainer_args,
            **_FIXED,
            **({"fsdp": True} if self.fsdp else {}),
            "seed": self.seed,
            "max_steps": self.steps or -1,
            "num_train_epochs": self.epochs or 1,
            "per_device_train_batch_size": self.batch_size,
            "learning_rate": default_rate if self.learning_rate is None else self.learning_rate,
        }
