"""A real server in a process of its own, and a client that speaks as AgentGym's do."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import requests

from tests.support import pinned

ROOT = Path(__file__).parent.parent.parent
RESET_FIELDS = {"alfworld": "game", "scienceworld": "data_idx", "webshop": "session_id"}


class Server:
    def __init__(self, process, errors):
        self.process, self._errors = process, errors
        self.greeting = process.stdout.readline() + process.stdout.readline()
        found = re.match(r"Serving (\S+) for \w+ at (\S+)", self.greeting)
        assert found, self.errors
        self.world, self.url = found.groups()

    @property
    def errors(self):
        return os.pread(self._errors.fileno(), 2**20, 0).decode()

    def health(self):
        return requests.get(f"{self.url}/health", timeout=30).json()

    def client(self, asked=""):
        return Client(self.url + (asked and f"/with/{asked}"), self.world)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)


@contextmanager
def served(flags="", *more, variables=None):
    command = [sys.executable, "-m", "taskperturb_envs", "serve", "--port", "0", *shlex.split(flags)]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GRADIO_ANALYTICS_ENABLED": "0"} | (variables or {})
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            [*command, *map(str, more)], stdout=subprocess.PIPE, stderr=errors, text=True, env=environment
        ) as process,
    ):
        try:
            yield Server(process, errors)
        finally:
            process.kill()


class Client:
    """It puts each route after its address, opens a connection for each request, and sets no header."""

    def __init__(self, url, world):
        self.url, self.world = url, world
        self.id_field = "env_idx" if world == "webshop" else "id"
        self.created = requests.post(f"{url}/create", timeout=30).json()
        self.id = self.created if world == "webshop" else self.created["id"]

    def send(self, route, **fields):
        return requests.post(f"{self.url}/{route}", json={self.id_field: self.id, **fields}, timeout=300)

    def post(self, route, **fields):
        response = self.send(route, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def get(self, route):
        response = requests.get(f"{self.url}/{route}?{self.id_field}={self.id}", timeout=300)
        assert response.status_code == 200, response.text
        return response.json()

    def reset(self, number, **asked):
        own = {"world_type": "Text"} if self.world == "alfworld" else {}
        return self.post("reset", **{RESET_FIELDS[self.world]: number}, **own, **asked)

    def step(self, action):
        return self.post("step", action=action)

    def play(self, actions):
        replies = []
        for action in actions:
            replies.append(self.step(action))
            if replies[-1]["done"]:
                break
        return replies


def habit(number, task_ids=None):
    """The actions of an agent that does the original task of that number, whatever it is shown."""
    env = gym.make("TaskPerturb/ALFWorld-v0")
    pinned(env, (task_ids or env.unwrapped.task_ids)[number], None)
    return env.unwrapped.solution()


def task_in(reply):
    return reply["observation"].partition("Your task is to: ")[2]


def children(pid):
    """The JVMs of a server."""
    listed = "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return [int(child) for child in listed.split()]
