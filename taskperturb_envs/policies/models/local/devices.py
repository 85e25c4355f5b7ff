"""Choose the devices that a model in this process gets."""

from __future__ import annotations

import os
from typing import NamedTuple

import torch

from taskperturb_envs.core.errors import UsageError

_SHARE_FOR_WEIGHTS, _FEW_ROWS = 0.9, 8


class Placement(NamedTuple):
    """A placement says where a model's weights go. A model that spans `gpus` takes its input on `device`."""

    device: torch.device
    gpus: tuple[int, ...] = ()

    def loading_arguments(self) -> dict[str, object]:
        if not self.gpus:
            return {}
        room = {gpu: int(torch.cuda.mem_get_info(gpu)[0] * _SHARE_FOR_WEIGHTS) for gpu in self.gpus}
        return {"device_map": "balanced", "max_memory": room}


def wants_gpu(name: str) -> bool:
    return name in ("auto", "all") or str(name).startswith("cuda")


def is_cpu(name: str) -> bool:
    """Return whether a `device` setting means the CPU on this machine, without starting a GPU."""
    if name == "auto":
        return not (torch.cuda.is_available() or torch.backends.mps.is_available())
    return str(name).startswith("cpu")


def place(name: str) -> Placement:
    """Return the placement for a `device` setting.

    Local workers take the GPUs in turn. With "all", each spans its share of them.
    """
    if name in ("auto", "cuda", "all") and torch.cuda.is_available():
        worker = int(os.environ.get("TASKPERTURB_WORKER", 0))
        workers, count = int(os.environ.get("TASKPERTURB_WORKERS", 1)), torch.cuda.device_count()
        gpus = tuple(range(worker % count, count, workers))
        return Placement(torch.device("cuda", gpus[0]), gpus if name == "all" and len(gpus) > 1 else ())
    if name == "all":
        raise UsageError("device=all spreads a model over CUDA GPUs, and there is none. Use device=auto.")
    if name == "auto":
        return Placement(torch.device("mps" if torch.backends.mps.is_available() else "cpu"))
    try:
        return Placement(torch.empty(0, device=name).device)
    except Exception as error:
        raise UsageError(
            f"Cannot use device {name!r} ({error}). Give auto, cpu, mps, cuda, cuda:N or all."
        ) from None


class _FewRowsLinear(torch.nn.Linear):
    """This linear layer puts its weights first when it has few rows, which MKL multiplies faster."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows = input.reshape(-1, self.in_features)
        if not 1 < len(rows) <= _FEW_ROWS:
            return super().forward(input)
        output = (self.weight @ rows.T).T.contiguous().view(*input.shape[:-1], -1)
        return output if self.bias is None else output + self.bias


def tune_for_cpu(model: torch.nn.Module) -> None:
    """Speed up the small batches in which a float32 model writes on the CPU."""
    for layer in model.modules() if torch.backends.mkl.is_available() else ():  # type: ignore[no-untyped-call]
        if type(layer) is torch.nn.Linear and layer.weight.is_cpu and layer.weight.dtype == torch.float32:
            layer.__class__ = _FewRowsLinear
