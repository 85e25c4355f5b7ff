"""`taskperturb data --env webshop --download`, against a local server."""

import hashlib
from http.server import BaseHTTPRequestHandler

import pytest

from taskperturb_envs.cli.main import main
from taskperturb_envs.worlds.webshop import data
from tests.support import serving

PRODUCTS = "items_shuffle_1000.json"


@pytest.fixture
def mirror(real_data, tmp_path, monkeypatch):
    class Mirror(BaseHTTPRequestHandler):
        files = {name: (real_data("webshop") / name).read_bytes() for name in data.SMALL}  # noqa: RUF012
        starts = []  # noqa: RUF012
        most_bytes = None

        def do_GET(self):
            content = self.files[self.path[1:]]
            self.starts.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            self.send_response(206 if start else 200)
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start:][: self.most_bytes])

    Mirror.files |= {name.replace("_1000", ""): content for name, content in Mirror.files.items()}
    for pinned in (data.SMALL, data.FULL):
        for name in pinned:
            monkeypatch.setitem(pinned, name, hashlib.sha256(Mirror.files[name]).hexdigest())
    monkeypatch.setenv("WEBSHOP_DATA", str(tmp_path))
    with serving(Mirror) as url:
        flags = f"data --env webshop --download --env-arg title_nouns=approximate --mirror {url}".split()
        Mirror.download = lambda *more: main([*flags, *more])
        yield Mirror


def test_a_broken_download_goes_on_and_the_full_set_comes_on_request(mirror, tmp_path, capsys):
    mirror.most_bytes = 300_000
    assert mirror.download() == 2 and not (tmp_path / PRODUCTS).exists()
    mirror.most_bytes, asked = None, len(mirror.starts)
    assert mirror.download() == 0 and mirror.starts[asked] > 0
    assert "1000 products" in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.glob("*.json")) == sorted(data.SMALL)
    asked = len(mirror.starts)
    assert mirror.download("--full") == 0 and len(mirror.starts) == asked + 2
    assert (tmp_path / "items_shuffle.json").read_bytes() == mirror.files[PRODUCTS]


def test_a_wrong_file_is_discarded_and_a_users_own_is_kept(mirror, tmp_path, capsys):
    mirror.files[PRODUCTS] += b" "
    assert mirror.download() == 2 and "was discarded" in capsys.readouterr().err
    assert not (tmp_path / PRODUCTS).exists()
    (tmp_path / PRODUCTS).write_text("mine")
    assert mirror.download() == 2 and "was left as it is" in capsys.readouterr().err
    assert (tmp_path / PRODUCTS).read_text() == "mine"
