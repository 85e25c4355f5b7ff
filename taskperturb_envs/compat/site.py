"""Work out a WebShop episode from the requests of a client that holds the page's state itself."""

from __future__ import annotations

from http import HTTPStatus
from typing import NamedTuple, cast
from urllib.parse import parse_qs

from taskperturb_envs.compat.not_offered import tell_refusal
from taskperturb_envs.compat.webshop_goals import Goals, reward_parts
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.secrets import hide_secrets
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.world import World, searchable
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.worlds.webshop.shop import site_pages
from taskperturb_envs.worlds.webshop.shop.addresses import NoSuchRoute, address, is_same_page, read_address
from taskperturb_envs.worlds.webshop.shop.engine import Visit
from taskperturb_envs.worlds.webshop.shop.native import stocked
from taskperturb_envs.worlds.webshop.shop.pages import Place
from taskperturb_envs.worlds.webshop.world import WebShop

_FIRST_SESSION = "abc"


class Answer(NamedTuple):
    """This is the site's reply to a request: a page, or a `location` to go to."""

    html: str
    status: int = HTTPStatus.OK
    location: str | None = None

    @property
    def body(self) -> bytes:
        return self.html.encode(errors="replace")

    @property
    def headers(self) -> dict[str, str]:
        # A page that a browser took from its cache would be missing from the episode.
        headers = {"Content-Type": "text/html; charset=utf-8", "Cache-Control": "no-store"}
        return headers | ({"Location": self.location} if self.location else {})


def site_arguments(given: Settings) -> dict[str, object]:
    """Complete the world's arguments. As upstream's does, the site has human goals, if the data has any."""
    goals = {} if given.get("data", "builtin") == "builtin" else {"goals": "human"}
    return {**goals, **given, "addresses": True}


def redirection(path: str, body: bytes, prefix: str = "") -> Answer | None:
    """Answer a request for the root, or a search that a browser has posted."""
    if not path.strip("/"):
        return Answer("", HTTPStatus.FOUND, f"{prefix}/{_FIRST_SESSION}")
    if queries := parse_qs(body.decode(errors="replace")).get("search_query"):
        results = address(Place("results", queries[0]), read_address(path)[0])
        return Answer("", HTTPStatus.FOUND, prefix + results.replace(" ", "%20"))
    return None


class Site:
    """This reads requests and prints receipts for one catalogue. Its caller keeps each session's episode."""

    def __init__(self, world: World) -> None:
        self._catalog, self._task_ids = cast(WebShop, world).catalog, world.task_ids
        self._known, self._goals = searchable(world.task_ids), Goals(self._catalog, None, -1)
        self._told: set[str] = set()
        self.about = f"The session fixed_N has {self._catalog.goals} goal N."

    def read(self, path: str) -> tuple[str, Place]:
        """Return the session and the place of a request that can be answered."""
        session, place = read_address(path)
        if place.view not in ("start", "results") and self._catalog.store.find(place.asin) is None:
            raise UsageError(f"The catalogue has no product {place.asin!r:.40}.")
        return session, place

    def task_id(self, session: str, place: Place, is_new: bool) -> str:
        """Return a session's goal. Any name without "fixed" draws one."""
        if "fixed" not in session:
            if is_new and place.view != "start":
                raise UsageError("The session has not begun. Ask for its start page first.")
            return self._task_ids[derive_seed(0, session) % len(self._task_ids)]
        number = session.rpartition("_")[2]
        if (task_id := number.lstrip("0") or number[:1]) not in self._known:
            raise UsageError(
                f"A session's number is none of the {len(self._task_ids):,} {self._catalog.goals} goals that "
                "are served. Play fewer, or serve the full catalogue."
            )
        return task_id

    def refusal(self, error: Exception) -> Answer:
        """Answer with upstream's status. Its clients ignore that, so the cause is also printed."""
        status = HTTPStatus.NOT_FOUND if isinstance(error, NoSuchRoute) else HTTPStatus.INTERNAL_SERVER_ERROR
        message = hide_secrets(str(error) or type(error).__name__)[:500]
        tell_refusal(self._told, "The site refused a request", message)
        return Answer(site_pages.error_page(status.phrase, message), status)

    def receipt(self, rollout: Rollout, session: str, place: Place) -> str:
        """Print the receipt, whose hidden parts tell no more than the shown task."""
        episode = rollout.episode
        goal = self._goals.shown(int(rollout.assignment.task_id), episode.shown_task, episode.family)
        bought, parts = stocked(self._catalog.store, place.asin), reward_parts(episode, rollout.details)
        return site_pages.receipt_page(place, rollout.reward, session, bought, goal, parts)


class RequestOrder:
    """This tells a reset from Back to Search, which is the same request, by the order of a client's requests.

    A client that plays one session at a time, as Reflexion does, comes back to one only to try it again.
    """

    def __init__(self) -> None:
        self._latest, self._interleaved = "", False

    def has_left(self, session: str) -> bool:
        return not self._interleaved and session != self._latest

    def note(self, session: str, place: Place) -> bool:
        """Note a request, and return whether it is for the start page of a session that was left."""
        self._interleaved |= session != self._latest and place.view != "start"
        returns, self._latest = self.has_left(session), session
        return returns


def shop_page(rollout: Rollout, session: str, prefix: str = "") -> str:
    """Print the page that an episode is on, which is not the receipt."""
    visit, shown = visit_of(rollout), rollout.observation["task"]
    return site_pages.shop_page(visit.page, visit.place, shown, lambda to: prefix + address(to, session))


def visit_of(rollout: Rollout) -> Visit:
    return cast(WebShop, rollout.env.world).visit


def request_takes(rollout: Rollout | None, last: Place, place: Place, returns: bool) -> tuple[bool, bool]:
    """Return whether a request takes a reset, and whether it takes a step. The same page takes neither."""
    if returns and rollout is not None and rollout.actions:
        return True, False
    if rollout is not None and is_same_page(last, place):
        return False, False
    if rollout is None or rollout.ended:
        return True, place.view != "start"
    return False, True
