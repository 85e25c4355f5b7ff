"""Find upstream's package and a Java runtime, and say what to install when one is missing."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

from taskperturb_envs.core.errors import MissingExtra
from taskperturb_envs.core.fingerprints import file_sha256

SUPPORTED_VERSIONS = ("1.2.3",)
"""The releases whose internals `simulator.py` is written for."""
OLDEST_JAVA = 8
INSTALL_JAVA = (
    f"Install a Java runtime, version {OLDEST_JAVA} or later: `apt install default-jre-headless`, "
    "`brew install openjdk` or `conda install -c conda-forge openjdk`. "
    "Put its `java` on PATH, or set JAVA_HOME to its folder."
)
_VERSION_SECONDS = 60


class Package(NamedTuple):
    version: str
    jar: Path
    sha256: str


class Java(NamedTuple):
    program: str
    version: int


def find_package() -> Package:
    try:
        import scienceworld
        from scienceworld.constants import JAR_PATH
    except ImportError as error:
        raise MissingExtra.needed_by("ScienceWorld", "scienceworld", error) from error
    if scienceworld.__version__ not in SUPPORTED_VERSIONS:
        raise MissingExtra(
            f"scienceworld {scienceworld.__version__} is installed, but a second goal needs the internals of "
            f"{' or '.join(SUPPORTED_VERSIONS)}. Run: pip install scienceworld=={SUPPORTED_VERSIONS[-1]}"
        )
    return Package(scienceworld.__version__, Path(JAR_PATH), _sha256(JAR_PATH))


def find_java() -> Java:
    """Find the runtime in `JAVA_HOME` if that is set, and else the one on `PATH`."""
    home = os.environ.get("JAVA_HOME")
    program = shutil.which("java", path=Path(home, "bin") if home else None)
    if program is None:
        where = f"JAVA_HOME is {home}, which has no bin/java" if home else "there is no `java` on PATH"
        raise MissingExtra(f"ScienceWorld needs Java, and {where}. {INSTALL_JAVA}")
    program = str(Path(program).absolute())
    return Java(program, _java_version(program))


@cache
def _sha256(jar: str) -> str:
    try:
        return file_sha256(Path(jar))
    except OSError as error:
        raise MissingExtra(
            f"Cannot read ScienceWorld's simulator ({error}). "
            f"Run: pip install --force-reinstall scienceworld=={SUPPORTED_VERSIONS[-1]}"
        ) from None


@cache
def _java_version(program: str) -> int:
    try:
        answer = subprocess.run(
            [program, "-version"], capture_output=True, text=True, errors="replace", timeout=_VERSION_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MissingExtra(f"{program} does not run ({error}). {INSTALL_JAVA}") from None
    printed = (answer.stderr + answer.stdout).strip()
    # Up to Java 8, the version is written 1.8.0.
    found = re.search(r'version "(?:1\.)?(\d+)', printed)
    if found is None:
        raise MissingExtra(f"`{program} -version` gave no version, but {printed[-300:]!r}. {INSTALL_JAVA}")
    if int(found[1]) < OLDEST_JAVA:
        raise MissingExtra(f"{program} is Java {found[1]}, which is too old for ScienceWorld. {INSTALL_JAVA}")
    return int(found[1])
