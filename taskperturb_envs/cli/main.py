"""This module is the entry point of the `taskperturb` command."""

from __future__ import annotations

import argparse
import io
import sys
import warnings
from collections.abc import Mapping, Sequence

from taskperturb_envs.cli.commands import COMMANDS, SCRIPT, Command
from taskperturb_envs.cli.options import add_flags, flags_of
from taskperturb_envs.core.errors import FailedPairsWarning, TaskPerturbError, UsageError
from taskperturb_envs.core.version import __version__

_MISTAKE, _INTERRUPTED = 2, 130


def command_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="taskperturb", description="See whether an agent does the task it is given or the one it knows."
    )
    parser.add_argument("--version", action="version", version=__version__)
    parsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        about = command.about
        subparser = parsers.add_parser(name, help=about, description=about, epilog=command.epilog)
        add_flags(subparser, [command.call, *command.documented_by], command.preset)
        if name == "diagnose":
            add_flags(subparser, [SCRIPT.call], {}, only=["vouch_for", "site_port"])
    return parser


def split_script(argv: Sequence[str]) -> tuple[list[str], list[str] | None]:
    """Return our arguments, and the command that follows `diagnose ... --`, which argparse would alter."""
    words = list(argv)
    if words[:1] != ["diagnose"] or "--" not in words:
        return words, None
    end = words.index("--")
    return words[:end], words[end + 1 :]


def _arguments(name: str, command: Command, given: Mapping[str, object]) -> dict[str, object]:
    flags = flags_of(command.call)
    if foreign := [argument for argument in given if argument not in flags]:
        if command is not SCRIPT:
            option = flags_of(SCRIPT.call)[foreign[0]].option
            raise UsageError(f"{option} goes only with a script, whose command follows --.")
        raise UsageError(
            f"{flags_of(COMMANDS[name].call)[foreign[0]].option} does not go with a script, which chooses "
            "its own agent, data and limits. "
            "Before --, give only --perturbation, --tasks, --seed, --env-arg, "
            "--out, --same-model, --vouch-for, and --site-port with its --data."
        )
    return {**command.preset, **{argument: flags[argument].value(value) for argument, value in given.items()}}


def main(argv: Sequence[str] | None = None) -> int:
    words, script = split_script(sys.argv[1:] if argv is None else argv)
    flags = vars(command_parser().parse_args(words))
    name = flags.pop("command")
    command = COMMANDS[name] if script is None else SCRIPT
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Task text is any Unicode, and a terminal may not be.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        given = _arguments(name, command, flags)
        if script is not None:
            given["command"] = script
        with warnings.catch_warnings():
            # What is printed names the errors.
            warnings.simplefilter("ignore", FailedPairsWarning)
            result = command.call(**given)
        return command.show(result, given)
    except (TaskPerturbError, OSError) as error:
        print(f"taskperturb {name}: error: {error}", file=sys.stderr)
        return _MISTAKE
    except SystemExit as leaving:
        # Its status, often 0, would pass for that of a finished run.
        print(f"taskperturb {name}: error: Your code called sys.exit({leaving.code!r}).", file=sys.stderr)
        return _MISTAKE
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return _INTERRUPTED
