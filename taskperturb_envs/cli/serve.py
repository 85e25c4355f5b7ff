"""The `serve` command, and the flags that only it has."""

from __future__ import annotations

from pathlib import Path

from taskperturb_envs.cli.commands import Command
from taskperturb_envs.cli.options import Flag
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.serving.listening import TOKEN_VARIABLE
from taskperturb_envs.serving.serve import serve


def _show_end(result: None, given: Settings) -> int:
    print(
        "Stopped."
        + (f" To pair the episodes, run: taskperturb report {given['out']}" if "out" in given else "")
    )
    return 0


SERVE = Command(
    "Serve one world over HTTP, to AgentGym's or OpenEnv's clients.",
    serve,
    _show_end,
    epilog="It runs until SIGTERM or Ctrl-C. GET /health tells its limits and counts.",
    flags={
        "protocol": Flag("agentgym or openenv"),
        "split": Flag(
            "train, valid, test, all, or upstream's own name (default: test, or all where AgentGym's numbers "
            "or --tasks name the tasks)"
        ),
        "rate": Flag("the share of groups that are perturbed (default: 1)", type=float),
        "redraw_seconds": Flag(
            "a task gets a new draw at a reset that comes so long after its last step; inf is never",
            type=float,
            metavar="SECONDS",
        ),
        "out": Flag("a folder to record episodes in, which report pairs", type=Path, metavar="PATH"),
        "host": Flag("the address to listen on. Any but a loopback one needs a token or --trusted-network"),
        "port": Flag("or 0 for a free one", type=int),
        "token": Flag(f"what every request but /health must carry (default: ${TOKEN_VARIABLE})"),
        "trusted_network": Flag("everybody who can reach --host may use the server", action="store_true"),
        "max_sessions": Flag(
            "the most open sessions (default: 250000 for agentgym, 512 for openenv)", type=int, metavar="N"
        ),
        "max_loaded": Flag(
            "the most sessions in memory. The others wait on disk, and are replayed when used",
            type=int,
            metavar="N",
        ),
        "idle_seconds": Flag("a session ends after so long without a request", type=float, metavar="SECONDS"),
    },
)
