"""Comparing trained models, and starting two processes."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
import transformers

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


def assert_follows_formula(out, model, reference, learned, paired, weight, rate=0.5):
    """Check a run of one step against the paper's formula, worked out a row at a time.

    A row's `restated` has the places of those tokens of its reply.
    """
    tokenizer, start, frozen = (
        transformers.AutoTokenizer.from_pretrained(model),
        loaded(model),
        loaded(reference),
    )

    def nlls(scorer, row, column, left_out=()):
        before = tokenizer(row[column])["input_ids"]
        text = f"{row.get('reply_start', '<action>')} {row['action']} </action> </s>"
        reply = tokenizer.convert_tokens_to_ids(text.split())
        logits = scorer(torch.tensor([before + reply])).logits[0, len(before) - 1 : -1].log_softmax(-1)
        return [-logits[place, token] for place, token in enumerate(reply) if place not in left_out]

    def log_ratio(scorer, row):
        original, perturbed = (
            sum(nlls(scorer, row, column, row.get("restated", ())))
            for column in ("prompt", "perturbed_prompt")
        )
        return (perturbed / (original + 1e-3)).log()

    tokens = [nll for row in learned for nll in nlls(start, row, "prompt")]
    floors = [(log_ratio(frozen, row).detach() - log_ratio(start, row)).relu() for row in paired]
    loss = sum(tokens) / len(tokens) + weight * sum(floors) / max(1, len(floors))
    loss.backward()
    torch.optim.SGD(start.parameters(), rate).step()
    assert_same_training(out, start, model)
    (log,) = json.loads((out / "summary.json").read_text())["log"]
    assert log["loss"] == pytest.approx(loss.item(), abs=1e-4)
    if floors:
        assert log["floor"] == pytest.approx(sum(floors).item() / len(floors), abs=1e-5)
        assert 0 < log["floor_active"] == sum(floor.item() > 0 for floor in floors) / len(floors) < 1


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
