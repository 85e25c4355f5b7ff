"""Save checkpoints during training, and find the one to resume from."""

from __future__ import annotations

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import transformers

from taskperturb_envs.core.version import FORMAT_VERSION
from taskperturb_envs.files.text import write_json
from taskperturb_envs.policies.models.backend import TrainedPrompting
from taskperturb_envs.policies.models.local.checkpoint import save_prompting
from taskperturb_envs.training.trainer import SPENT, PairTrainer

_SPENT = "spent.json"
"""Written last, so that a checkpoint with this file is whole."""


def whole_checkpoints(out: Path) -> dict[int, Path]:
    """Return the folder of each complete checkpoint by its step, oldest first."""
    found = {path.parent.name.partition("-")[2]: path.parent for path in out.glob(f"checkpoint-*/{_SPENT}")}
    return dict(sorted((int(step), folder) for step, folder in found.items() if step.isdecimal()))


def spent_at(checkpoint: Path) -> dict[str, float]:
    stored = json.loads((checkpoint / _SPENT).read_bytes())
    return {name: stored[name] for name in SPENT}


class CheckpointSaver(transformers.TrainerCallback):  # type: ignore[misc]
    """This callback makes each saved folder an `hf:` policy, and keeps the chosen steps from rotation."""

    def __init__(
        self, trainer: PairTrainer, prompting: TrainedPrompting | None, keep: Collection[int]
    ) -> None:
        self._trainer, self._prompting, self._keep = trainer, prompting, keep
        self._out = Path(trainer.args.output_dir)
        trainer.label = self._label

    def save(self, folder: Path) -> None:
        self._trainer.save_model(str(folder), _internal_call=True)
        self._label(folder)

    def on_train_begin(self, args: Any, state: Any, control: Any, **keywords: Any) -> None:
        if state.global_step == 0 and 0 in self._keep:
            self.save(self._out / "step-0")

    def on_step_end(self, args: Any, state: Any, control: Any, **keywords: Any) -> None:
        self._trainer.account()
        if state.global_step in self._keep:
            self.save(self._out / f"step-{state.global_step}")
        control.should_log |= state.global_step >= state.max_steps

    def _label(self, folder: Path) -> None:
        self._trainer.accelerator.wait_for_everyone()
        if self._trainer.args.should_save:
            if self._prompting:
                save_prompting(folder, self._prompting)
            if folder != self._out:
                spent = {"format_version": FORMAT_VERSION, **self._trainer.spent}
                write_json(folder / _SPENT, spent)
