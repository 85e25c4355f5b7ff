"""Comparing trained models, and starting two processes."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

from taskperturb_envs.policies.models.local.checkpoint import Checkpoint

TOKENS = ("original_tokens", "perturbed_tokens")
SGD = {"optim": "sgd", "max_grad_norm": 0, "lr_scheduler_type": "constant", "use_cpu": True}
"""Adam and clipping would hide a gradient of the wrong size."""


def loaded(folder):
    return Checkpoint.find(str(folder)).model("auto", merged=True)


def weights(model):
    model = model if isinstance(model, torch.nn.Module) else loaded(model)
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def assert_same_training(first, second, start):
    assert (weights(first) - weights(start)).abs().max() > 1e-2
    assert (weights(first) - weights(second)).abs().max() < 1e-5


def in_two_processes(module, *arguments):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    launch = f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    command = [sys.executable, "-m", *launch.split(), "-m", module, *map(str, arguments)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.run(command, capture_output=True, text=True, timeout=900, env=os.environ | loopback)


@contextmanager
def limited_files():
    """Yields a function that has the system refuse any file beyond a size, until the block ends."""
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    own = (path for path in paths if path.name not in (".lock", ".tokens.arrow"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in own}
