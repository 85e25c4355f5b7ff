"""Give a Transformers trainer what it needs, beyond its own support, to train under FSDP."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from accelerate import DistributedType, FullyShardedDataParallelPlugin, PartialState
from torch.distributed.fsdp import FSDPModule
from transformers.trainer import SCHEDULER_NAME


class Sharding:
    """This mixin sets up FSDP, and changes nothing in a trainer that does not shard."""

    args: Any
    optimizer: Any
    lr_scheduler: Any
    accelerator: Any
    is_fsdp_enabled: bool

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()  # type: ignore[misc]
        state = self.accelerator.state
        if self.args.fsdp and state.distributed_type == DistributedType.MULTI_CPU:
            # Torch shards on CPUs too, where Accelerate would silently give each process the whole model.
            state.fsdp_plugin = FullyShardedDataParallelPlugin(**self.args.fsdp_plugin_args)
            if state.mixed_precision != "no":
                state.fsdp_plugin.set_mixed_precision(state.mixed_precision)
            state.distributed_type = PartialState().distributed_type = DistributedType.FSDP
            self.is_fsdp_enabled = True
        if self.is_fsdp_enabled:
            # Otherwise each process holds whole gradients while it accumulates them.
            self.accelerator.gradient_state.plugin_kwargs["sync_each_batch"] = True
            # With a launcher's default, which is shards, the trainer would save no model that can be loaded.
            state.fsdp_plugin.state_dict_config = state.fsdp_plugin.optim_state_dict_config = None
            state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")

    def _load_optimizer_and_scheduler(self, checkpoint: str) -> None:
        if not self.is_fsdp_enabled or self.args.optim != "sgd" or self.optimizer.defaults["momentum"]:
            super()._load_optimizer_and_scheduler(checkpoint)  # type: ignore[misc]
            return
        # Torch cannot restore a sharded optimiser that has no state, so only its rate is restored.
        self.lr_scheduler.load_state_dict(torch.load(Path(checkpoint, SCHEDULER_NAME), weights_only=True))
        for group, rate in zip(self.optimizer.param_groups, self.lr_scheduler.get_last_lr(), strict=True):
            group["lr"] = rate


def reshard(model: Any) -> None:
    """Shard a model's layers again.

    A forward pass with no backward pass leaves some layers whole, where the optimiser knows shards.
    """
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()
