"""The CPU time of a page of WebShop's site, and whether 64 clients at once lose a request.

    python benchmarks/webshop_site.py [--data FOLDER] [--episodes N]

It exits with 1 if a page takes 3 ms or more, or a request fails. Upstream's site no longer installs.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from html import unescape
from random import Random
from urllib.parse import quote
from urllib.request import urlopen

from serving import cpu_seconds

CLIENTS, MOST_MILLISECONDS = 64, 3


def shop(site: str, number: int) -> int:
    """Search for the task, follow five links or buttons at random, buy, and return the count of pages."""
    rng, pages = Random(number), list[str]()

    def get(path: str) -> str:
        with urlopen(site + quote(path, safe="/%")) as reply:
            pages.append(reply.read().decode())
        return pages[-1]

    task = re.findall("<br>(.*?)</h4>", get(f"/client{number}"))[0]
    results = get(f"/search_results/client{number}/{quote(unescape(task), safe='')}/1")
    page = get(unescape(rng.choice(re.findall('href="(/item_page.*?)"', results))))
    purchase = re.findall('action="(/done.*?)"', page)[0]
    for _ in range(5):
        page = get(unescape(rng.choice(re.findall('(?:action|data-url)="(/item_.*?)"', page))))
    get(unescape(purchase))
    return len(pages)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="builtin")
    parser.add_argument("--episodes", type=int, default=256)
    given = parser.parse_args()
    command = [sys.executable, "-m", "taskperturb_envs", "serve", "--protocol", "site", "--port", "0"]
    command += ["--data", given.data, "--env-arg", "goals=synthetic"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            site, before = server.stdout.readline().split()[-1], cpu_seconds(server.pid)
            with ThreadPoolExecutor(CLIENTS) as pool:
                pages = sum(pool.map(shop, [site] * given.episodes, range(given.episodes)))
            milliseconds = 1000 * (cpu_seconds(server.pid) - before) / pages
        finally:
            server.terminate()
            server.communicate()
    print(f"{CLIENTS} clients got all {pages:,} pages, each for {milliseconds:.2f} ms of the server's CPU.")
    return int(milliseconds >= MOST_MILLISECONDS)


if __name__ == "__main__":
    sys.exit(main())
