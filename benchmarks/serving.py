"""`serve` on loopback: many sessions at once against stock ALFWorld, and memory over sessions never closed.

    python benchmarks/serving.py FOLDER

FOLDER has ALFWorld's games. Times are CPU time. It needs Linux, and exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from time import process_time
from typing import Any

from alfworld_parity import game_paths, stock_engine

SESSIONS, STEPS, GROUP = 256, 30, 8


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Server:
    """`counts` has the requests that were made, by route, and those that failed."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        greeting = process.stdout.readline() + process.stdout.readline()
        self.port, self.last = map(int, re.findall(r"(?::|0 to )(\d+)", greeting)[:2])
        self.pid = process.pid
        self.counts: Counter[str] = Counter()

    def megabytes(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    async def post(self, route: str, **fields: object) -> Any:
        """On a connection of its own, as each of AgentGym's requests is."""
        self.counts[route] += 1
        body = json.dumps(fields)
        head = (
            f"POST /{route} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(body)}"
        )
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(f"{head}\r\n\r\n{body}".encode())
        status, _, content = (await reader.read()).partition(b"\r\n\r\n")
        writer.close()
        if not status.startswith(b"HTTP/1.1 200") or "error" in (reply := json.loads(content)):
            raise ConnectionError(content[:200])
        return reply

    async def rollout(self, number: int, steps: int) -> None:
        """Random offered actions on the game of its group. The session is never closed."""
        rng = Random(number)
        try:
            id_ = (await self.post("create"))["id"]
            game = Random(number // GROUP).randint(0, self.last)
            reply = await self.post("reset", id=id_, game=game, world_type="Text")
            for _ in range(steps):
                reply = await self.post("step", id=id_, action=rng.choice(reply["available_actions"]))
                if reply["done"]:
                    break
        except OSError as error:
            self.counts["failed"] += 1
            print(f"failed: {error!r}")

    def play(self, first: int, count: int, steps: int) -> None:
        async def batches() -> None:
            for start in range(first, first + count, SESSIONS):
                numbers = range(start, min(start + SESSIONS, first + count))
                await asyncio.gather(*(self.rollout(number, steps) for number in numbers))

        asyncio.run(batches())


@contextmanager
def served(folder: Path, *flags: str) -> Iterator[Server]:
    own = ["--port", "0", "--data", str(folder), "--split", "all", "--perturbation", "swap", "--rate", "0.3"]
    command = [sys.executable, "-m", "taskperturb_envs", "serve", *own, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()
            process.wait()


def stock_rate(folder: Path, games: int) -> float:
    """Steps a CPU-second of the same kind of play, in this process, with neither HTTP nor resets counted."""
    stock, seconds = stock_engine(), 0.0
    for number, path in enumerate(game_paths(folder, games)):
        stock.load(json.loads(path.read_bytes()))
        state, rng, start = stock.reset(), Random(number), process_time()
        for _ in range(STEPS):
            state = stock.step(rng.choice(state["admissible_commands"]))[0]
        seconds += process_time() - start
    return games * STEPS / seconds


def served_rate(folder: Path, *flags: str) -> tuple[float, int]:
    """Steps for each of the server's CPU-seconds, with creating and resetting counted, and the failures."""
    with served(folder, *flags) as server:
        start = cpu_seconds(server.pid)
        server.play(0, 4 * SESSIONS, STEPS)
        rate = server.counts["step"] / (cpu_seconds(server.pid) - start)
        print(f"{rate:,.0f} steps a CPU-second{', recorded' * bool(flags)}: {dict(server.counts)}")
        return rate, server.counts["failed"]


def memory(folder: Path, sessions: int) -> tuple[list[float], int]:
    """Megabytes after each tenth of the sessions, each of which is left after its first step."""
    with served(folder) as server:
        sizes = []
        for tenth in range(10):
            server.play(tenth * sessions // 10, sessions // 10, 1)
            sizes.append(server.megabytes())
        return sizes, server.counts["failed"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--games", type=int, default=16, help="that stock ALFWorld plays")
    parser.add_argument("--sessions", type=int, default=100_000, help="over which memory is watched")
    arguments = parser.parse_args()
    stock = stock_rate(arguments.folder, arguments.games)
    print(f"stock: {stock:.1f} steps a CPU-second")
    with tempfile.TemporaryDirectory() as out:
        rates, failures = zip(
            *(served_rate(arguments.folder, *own) for own in ([], ["--out", out])), strict=True
        )
    print(f"{rates[0] / stock:.0f} times stock (target 50), and {rates[1] / stock:.0f} times with --out")
    sizes, failed = memory(arguments.folder, arguments.sessions)
    print(
        f"MB after each {arguments.sessions // 10:,} sessions (target: flat):",
        *(f"{own:.0f}" for own in sizes),
    )
    print(f"failed requests: {sum(failures) + failed} (target 0)")
    return int(rates[0] < 50 * stock or sum(failures) + failed > 0 or sizes[-1] > 1.1 * sizes[0])


if __name__ == "__main__":
    sys.exit(main())
