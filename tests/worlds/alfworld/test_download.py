"""`taskperturb data --download`, against a local server."""

import errno
import hashlib
import io
import zipfile
from http.server import BaseHTTPRequestHandler
from random import Random

import gymnasium as gym
import pytest

from taskperturb_envs.cli.main import main
from taskperturb_envs.files.download import Archive
from taskperturb_envs.worlds.alfworld import data
from tests.support import serving
from tests.worlds.alfworld.games import TASK_ID, write_game

ANNOTATIONS, GAMES = (archive.name for archive in data.ARCHIVES)
TRIAL = f"json_2.1.1/valid_unseen/{TASK_ID}"


def zipped(members, **claims):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
            for field, value in claims.items():
                setattr(archive.getinfo(name), field, value)
    return buffer.getvalue()


@pytest.fixture
def site(tmp_path, monkeypatch):
    class Site(BaseHTTPRequestHandler):
        files = {  # noqa: RUF012
            ANNOTATIONS: zipped({f"{TRIAL}/traj_data.json": "{}", "padding": Random(0).randbytes(400_000)}),
            GAMES: zipped({f"{TRIAL}/game.tw-pddl": write_game(tmp_path / "source").read_bytes()}),
        }
        starts = []  # noqa: RUF012
        most_bytes = None
        ranges = True

        def do_GET(self):
            if (content := self.files.get(self.path[1:])) is None:
                return self.send_error(404)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if self.ranges else 0
            self.starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start:][: self.most_bytes])

    pinned = [Archive(a.url, hashlib.sha256(Site.files[a.name]).hexdigest()) for a in data.ARCHIVES]
    monkeypatch.setattr(data, "ARCHIVES", pinned)
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / "home"))
    with serving(Site) as url:
        Site.download = lambda *flags: main(
            ["data", "--env", "alfworld", "--download", "--mirror", url, *flags]
        )
        Site.root = tmp_path / "home/json_2.1.1"
        yield Site


def test_a_download_becomes_the_official_data(site, capsys):
    assert site.download() == 0
    assert "1 valid_unseen (the benchmark has 134)" in capsys.readouterr().out
    assert gym.make("TaskPerturb/ALFWorld-v0", data="official").unwrapped.task_ids == [TASK_ID]
    assert (site.root.parent / TRIAL / "traj_data.json").exists()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_goes_on_with_the_same_command(site, capsys, ranges):
    site.most_bytes = 70_000
    assert site.download() == 2
    assert "run the same command" in capsys.readouterr().err
    assert not site.root.exists()
    site.most_bytes, site.ranges = None, ranges
    site.starts.clear()
    assert site.download() == 0
    assert (site.starts[0] > 0) is ranges


def test_the_newer_games_are_taken_where_the_older_are_missing(site, capsys, monkeypatch):
    newer = site.files[data.NEWER_GAMES.name] = site.files.pop(GAMES)
    assert site.download() == 2
    assert f"not {data.NEWER_GAMES.sha256}" in capsys.readouterr().err
    monkeypatch.setattr(
        data, "NEWER_GAMES", data.NEWER_GAMES._replace(sha256=hashlib.sha256(newer).hexdigest())
    )
    assert site.download() == 0
    assert "json_2.1.3_tw-pddl.zip, which is untested" in capsys.readouterr().err
    assert gym.make("TaskPerturb/ALFWorld-v0", data="official").unwrapped.task_ids == [TASK_ID]


def test_other_content_is_discarded(site, capsys):
    site.files[ANNOTATIONS] = zipped({f"{TRIAL}/traj_data.json": "{}"})
    assert site.download() == 2
    assert "SHA-256" in capsys.readouterr().err
    assert not site.root.exists()
    assert site.download("--skip-checksum") == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"../../../outside": "x"}), "leads out of the folder"),
        (zipped({"..\\outside": "x"}), "leads out of the folder"),
        (b"<html>Sign in</html>", "damaged"),
        (zipped({"readme": "x"}), "do not hold ALFWorld's games"),
        (None, "404"),
        (zipped({"game": "x"}, compress_type=99), "method is not supported"),
        (zipped({"game": "x"}, flag_bits=1), "encrypted"),
        (zipped({"game": "x" * 50}, compress_type=zipfile.ZIP_BZIP2), "damaged"),
        (zipped({"game": "\0" * 50}, compress_type=zipfile.ZIP_LZMA), "damaged"),
        (zipped({"game": "x", "game/inside": "x"}), "damaged"),
    ],
    ids=[
        "escape",
        "windows-escape",
        "not-a-zip",
        "no-games",
        "missing",
        "method",
        "password",
        "bzip2",
        "lzma",
        "clash",
    ],
)
def test_a_bad_archive_installs_nothing(site, capsys, tmp_path, content, message):
    site.files[GAMES] = content
    assert site.download("--skip-checksum") == 2
    assert message in capsys.readouterr().err
    assert not site.root.exists() and not list(tmp_path.rglob("outside"))
    assert not list(tmp_path.rglob(GAMES))


def test_a_full_disk_keeps_the_download(site, capsys, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "extract", fail)
    assert site.download() == 2
    assert "No space left" in capsys.readouterr().err and list(tmp_path.rglob(ANNOTATIONS))


def test_installed_data_is_never_replaced(site, capsys):
    path = write_game(site.root / "train")
    assert site.download() == 2
    assert "exists already" in capsys.readouterr().err
    assert path.exists() and not site.starts
