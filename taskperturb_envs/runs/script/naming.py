"""This module names a diagnosed script. Any other word of its command may be a key, so none is shown."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from taskperturb_envs.core.errors import UsageError

_EXAMPLE = "as in: taskperturb diagnose -- python agent.py"


def command_words(command: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
    except ValueError as error:
        raise UsageError(f"The script's command cannot be split into words: {error}.") from None
    if not words:
        raise UsageError(f"Give the script's command, {_EXAMPLE}")
    if not shutil.which(words[0]) and not re.fullmatch(r"[\w./+-]+", words[0]):
        raise UsageError(
            f"The command's first word is no program. No shell runs it, so give separate words, {_EXAMPLE}. "
            "To set a variable, begin with `env`."
        )
    return words


def program_files(words: Sequence[str]) -> list[Path]:
    """Return the files of code that a command names, and its program if that is given by a relative path."""
    named = [word for word in words if word.endswith((".py", ".sh", ".ipynb"))]
    named += words[:1] if os.sep in words[0] and not Path(words[0]).is_absolute() else []
    return [Path(word) for word in named if os.path.isfile(word)]  # noqa: PTH113


def program_name(words: Sequence[str]) -> str:
    """Return the name of the script's file or module, or else of the program."""
    files, in_python = [file for file in program_files(words) if file.suffix], False
    for before, word in zip(["", *words], words, strict=False):
        # Python's own options end at its first other word.
        in_python = bool(re.fullmatch(r"python[\d.]*", Path(before).name)) or (
            in_python and before[:1] == "-"
        )
        if Path(word) in files or (in_python and before == "-m" and re.fullmatch(r"[\w.]+", word)):
            return Path(word).name
        in_python &= before != "-c"
    return Path(words[0]).name
