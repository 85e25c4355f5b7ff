"""This program serves WebShop's site for one pass of a diagnosed script, until its input is closed."""

from __future__ import annotations

import copy
import os
import signal
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from taskperturb_envs.compat.driver import Driver, world_arguments
from taskperturb_envs.compat.site import (
    Answer,
    RequestOrder,
    Site,
    redirection,
    request_takes,
    shop_page,
    site_arguments,
    visit_of,
)
from taskperturb_envs.core.errors import TaskPerturbError
from taskperturb_envs.core.limits import LARGEST_REQUEST
from taskperturb_envs.envs.registration import make
from taskperturb_envs.runs.script.inputs import RECORD
from taskperturb_envs.runs.script.opened import FileRecorder
from taskperturb_envs.runs.script.setup import MADE, SETUP_VARIABLE, Setup
from taskperturb_envs.runs.script.site import FINISHED, READY
from taskperturb_envs.worlds.webshop.shop.pages import Place


class _Shop:
    """This keeps each session's episode and last page."""

    def __init__(self, setup: Setup, data: str) -> None:
        assert setup.folder
        self._setup, self._made = setup, setup.folder / MADE
        self._recorder = FileRecorder(setup.folder / RECORD)
        self._arguments = {"split": "all", **site_arguments(world_arguments("webshop", setup, data=data))}
        self._unplayed = make("webshop", self._arguments)
        self.site, self.lock = Site(self._unplayed.world), threading.Lock()
        self._sessions: dict[str, tuple[Driver, Place]] = {}
        self._order = RequestOrder()

    def answer(self, path: str) -> Answer:
        session, place = self.site.read(path)
        driver, last = self._sessions.get(session) or (None, Place())
        returns = self._order.note(session, place)
        resets, steps = request_takes(driver.rollout if driver else None, last, place, returns)
        if resets or driver is None:
            task_id = self.site.task_id(session, place, driver is None)
            if driver:
                driver.leave()
            self._made.touch()
            driver = Driver("webshop", self._setup, may_ask=False)
            driver.open(self._arguments, copy.deepcopy(self._unplayed))
            driver.reset(task_id)
        if steps:
            self._recorder.note_step()
            driver.step(visit_of(driver.rollout).action_to(place))
        self._sessions[session] = driver, place
        if place.view == "done":
            return Answer(self.site.receipt(driver.rollout, session, place))
        return Answer(shop_page(driver.rollout, session))

    def close(self, finished: bool) -> None:
        """End the episodes that the script has left. If it failed, only those that it moved on from."""
        for session, (driver, _) in self._sessions.items():
            if finished or self._order.has_left(session):
                driver.leave()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    shop: _Shop


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    wbufsize = -1

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        try:
            body = self.rfile.read(min(abs(int(self.headers.get("Content-Length", 0))), LARGEST_REQUEST))
            with self.server.shop.lock:
                answer = redirection(path, body) or self.server.shop.answer(path)
        except Exception as error:
            answer = self.server.shop.site.refusal(error)
        self.send_response(answer.status)
        for name, value in {**answer.headers, "Content-Length": len(body := answer.body)}.items():
            self.send_header(name, str(value))
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Print nothing, as the script's own output goes to the same place."""


def main() -> None:
    setup = Setup.load(Path(os.environ[SETUP_VARIABLE]))
    assert setup.site
    port, data = setup.site
    # A terminal's Ctrl-C is for the script and the diagnosis, which then closes this program's input.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        server = _Server(("127.0.0.1", port), _Handler)
    except OSError as error:
        print(f"Cannot listen on port {port}: {error.strerror}. Stop what uses it, or choose another.")
        return
    try:
        server.shop = _Shop(setup, data)
    except TaskPerturbError as error:
        print(error)
        return
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(READY, flush=True)
    finished = sys.stdin.read() == FINISHED
    with server.shop.lock:
        server.shop.close(finished)
        os._exit(0)


if __name__ == "__main__":
    main()
