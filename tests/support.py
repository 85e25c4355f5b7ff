"""Helpers that several test folders use."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from importlib.util import find_spec
from typing import NamedTuple

import pytest

from taskperturb_envs import NoValidPerturbation

FAMILIES = ("swap", "corrupt", "reword")
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def need(present, reason):
    """Skip for want of a program, an extra or a promised archive. CI has them all, so there it fails."""
    if not present and os.environ.get("CI") == "true":
        pytest.fail(reason)
    if not present:
        pytest.skip(reason, allow_module_level=True)


def need_module(module, extra):
    need(find_spec(module), f'needs pip install ".[{extra}]"')


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serving(handler):
    """Serve on a free loopback port, and yield the address."""
    handler.log_message = lambda *arguments: None
    with _Server(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class Step(NamedTuple):
    observation: dict
    reward: float
    terminated: bool
    truncated: bool
    info: dict


def play(env, actions):
    """Step until the actions run out or the episode ends."""
    steps = []
    for action in actions:
        steps.append(Step(*env.step(action)))
        if steps[-1].terminated or steps[-1].truncated:
            break
    return steps


def stored_rows(folder, name="pairs.jsonl"):
    return [json.loads(line) for line in (folder / name).read_bytes().splitlines()]


def pinned(env, task_id, perturbation, seed=0):
    return env.reset(seed=seed, options={"task_id": task_id, "perturbation": perturbation})


def valid_forms(env, perturbation, task_ids=None, seed=0, *, at_least=1):
    """Reset on each task that the perturbation is valid for, and yield the observation and info.

    It fails at the end if fewer than `at_least` were valid, so that a loop over it cannot pass on nothing.
    """
    valid = 0
    for task_id in env.unwrapped.task_ids if task_ids is None else task_ids:
        try:
            first = pinned(env, task_id, perturbation, seed)
        except NoValidPerturbation:
            continue
        valid += 1
        yield first
    assert valid >= at_least, f"{perturbation} was valid on {valid} tasks, and not on at least {at_least}"
