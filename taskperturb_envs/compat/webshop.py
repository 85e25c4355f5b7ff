"""This module is a drop-in for `web_agent_site.envs.WebAgentTextEnv`."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from taskperturb_envs.compat.driver import Driver, choose_setup, world_arguments
from taskperturb_envs.compat.not_offered import MissingMember, NotOffered, absent_class
from taskperturb_envs.compat.site import shop_page, visit_of
from taskperturb_envs.compat.webshop_goals import GoalRecord, Goals, reward_parts
from taskperturb_envs.core.asking import is_ask
from taskperturb_envs.core.errors import UsageError, one_of
from taskperturb_envs.core.views import View, data_label
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.registration import make
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.results.episodes import Info
from taskperturb_envs.worlds.webshop.catalogue.catalog import Catalog
from taskperturb_envs.worlds.webshop.catalogue.nouns import EXACT
from taskperturb_envs.worlds.webshop.data import open_store
from taskperturb_envs.worlds.webshop.shop import navigation, pages, site_pages
from taskperturb_envs.worlds.webshop.shop.addresses import text_address

__all__ = ["SimServer", "WebAgentTextEnv"]

DEFAULT_FILE_PATH = "official"
"""The catalogue of an environment that names none. Under a diagnosis, it is that of upstream's clone."""
_SET_BY_RESET = ("session", "instruction_text", "prev_obs", "prev_actions")
_GYM_ID, _BASE_URL = "WebAgentTextEnv-v0", "http://127.0.0.1:3000"
_MODES = (*pages.FORMATS, "html", "url")

WebAgentSiteEnv, SimBrowser = absent_class("WebAgentSiteEnv"), absent_class("SimBrowser")


class _UserSession(dict[str, object]):
    def __missing__(self, key: str) -> object:
        if key in ("reward", "verbose_info"):
            raise KeyError(key)
        raise NotOffered.of(f"A session's {key!r}", "It has goal and done, and then reward and verbose_info.")


class SimServer:
    """A server holds the catalogue and its goals, which environments can share."""

    def __init__(
        self,
        base_url: str,
        file_path: str | os.PathLike[str],
        filter_goals: Callable[[int, GoalRecord], object] | None = None,
        limit_goals: int = -1,
        num_products: int | None = None,
        human_goals: object = 0,
        show_attrs: object = False,
        quiet: object = False,
    ) -> None:
        if show_attrs:
            raise NotOffered.of("show_attrs")
        self.base_url, kind = base_url, "human" if human_goals else "synthetic"
        data = data_label(file_path)
        self._arguments = world_arguments(
            "webshop", choose_setup(None, 0), data=data, split="all", goals=kind
        )
        self._unplayed: dict[str, TaskPerturbEnv] = {}
        # The environment checks the arguments that are used below.
        self.copy_env("text")
        store = open_store(data, str(self._arguments.get("title_nouns", EXACT)))
        if num_products is not None and num_products < len(store):
            raise NotOffered.of(
                f"Taking num_products={num_products} out of {len(store)}",
                "Give a file of that size as file_path.",
            )
        catalog = Catalog(store, kind, int(str(self._arguments.get("catalog_seed", 0))))
        self._goals = Goals(catalog, filter_goals, limit_goals)
        self.user_sessions: dict[str, dict[str, object]] = {}
        self.places: dict[str, int] = {}
        """Each session's place in `goals`."""

    @property
    def goals(self) -> Goals:
        return self._goals

    @property
    def weights(self) -> Sequence[float]:
        return self._goals.weights

    @property
    def assigned_instruction_text(self) -> None:
        return None

    @assigned_instruction_text.setter
    def assigned_instruction_text(self, text: object) -> None:
        if text is not None:
            raise NotOffered.of(
                "assigned_instruction_text", "Give your texts as a task file, in `perturbation`."
            )

    def copy_env(self, page_format: str) -> tuple[dict[str, object], TaskPerturbEnv]:
        """Return arguments and a copy of their environment, which is quicker than opening the catalogue."""
        arguments = {**self._arguments, "page_format": page_format}
        if page_format not in self._unplayed:
            self._unplayed[page_format] = make("webshop", arguments)
        return arguments, copy.deepcopy(self._unplayed[page_format])

    def __getattr__(self, name: str) -> Any:
        raise MissingMember.of(f"server.{name}")


class WebAgentTextEnv:
    """This is upstream's text environment.

    `perturbation` is as for `gym.make`, and `perturbation_seed` fixes the form that each goal gets.
    """

    # What the old `gym` reads from an environment. Upstream sets none of it.
    spec = action_space = observation_space = render_mode = None
    metadata: dict[str, list[str]] = {"render_modes": []}  # noqa: RUF012
    reward_range = (-float("inf"), float("inf"))

    _make_server: Callable[..., SimServer] = SimServer

    def __init__(
        self,
        observation_mode: str = "html",
        file_path: str | os.PathLike[str] | None = None,
        server: SimServer | None = None,
        *,
        perturbation: PerturbationArgument = None,
        perturbation_seed: int = 0,
        **kwargs: Any,
    ) -> None:
        one_of("observation_mode", observation_mode, _MODES)
        if kwargs.get("get_image"):
            raise NotOffered.of("get_image")
        self._driver = Driver("webshop", choose_setup(perturbation, perturbation_seed))
        self.observation_mode, self.kwargs = observation_mode, kwargs
        self.file_path, self.base_url = file_path or DEFAULT_FILE_PATH, _BASE_URL
        self.server = server or self._make_server(
            self.base_url,
            self.file_path,
            kwargs.get("filter_goals"),
            kwargs.get("limit_goals", -1),
            kwargs.get("num_products"),
            kwargs.get("human_goals"),
            kwargs.get("show_attrs", False),
        )
        self._driver.open(
            *self.server.copy_env(observation_mode if observation_mode in pages.FORMATS else "text")
        )
        self.session_prefix = kwargs.get("session_prefix")
        self.num_prev_obs = kwargs.get("num_prev_obs", 0)
        self.num_prev_actions = kwargs.get("num_prev_actions", 0)
        # Upstream begins on a drawn goal. Most scripts never look at it, so it is drawn only when they do.
        self._first_draw: int | None = self.server.goals.reserve_draw(named=False)

    @property
    def unwrapped(self) -> WebAgentTextEnv:
        return self

    @property
    def evaluation(self) -> Info:
        """Return our environment's `info`, with both tasks and the outcome. Keep it from the agent."""
        self._begin_if_new()
        return self._driver.rollout.info

    @property
    def observation(self) -> str:
        self._begin_if_new()
        return self._page

    @property
    def state(self) -> dict[str, str]:
        self._begin_if_new()
        return {"url": self._url(), "html": self._html(), "instruction_text": self.instruction_text}

    def reset(self, session: object = None, instruction_text: str | None = None) -> tuple[str, None]:
        goals, places = self.server.goals, self.server.places
        if session is None:
            self._begin(*goals.draw(goals.reserve_draw(named=False)))
        elif (place := places.get(f"{self.session_prefix or ''}{session}")) is not None:
            self._begin(str(session), place)
        elif not isinstance(session, int):
            self._begin(str(session), goals.draw(goals.reserve_draw(named=True))[1])
        elif -len(goals) <= session < len(goals):
            self._begin(str(session), session)
        else:
            raise _NoSuchGoal(f"There is no goal {session}: {self.file_path} has {len(goals)} of this kind.")
        if instruction_text is not None:
            self.instruction_text = instruction_text
        return self._page, None

    def step(self, action: str) -> tuple[str, float, bool, None]:
        self._begin_if_new()
        verb, argument = navigation.parse(action)
        valid = verb == "search" or (verb == "click" and f"click[{argument}]" in self._offered)
        episode, reward, done = self._driver.rollout.episode, 0.0 if valid else 0, False
        details: Mapping[str, object] | None
        if not episode.terminated:
            rollout = self._driver.step(action)
            done, details = episode.terminated, rollout.details
            reward = rollout.reward if done else reward
            self._show(rollout.observation["text"], rollout.observation["actions"])
        elif valid and not episode.asked:
            view = self._shop_on(action)
            (score, status), details = view.progress[-1], view.details
            done = status != "open"
            reward = score if done and not episode.must_ask else 0.0
        if done:
            self._note_purchase(reward, details)
        elif valid:
            self._trail.append(action)
        self.prev_actions.append(action)
        parts = [self._page]
        for back in range(1, 1 + max(self.num_prev_obs, self.num_prev_actions)):
            for earlier, most in (
                (self.prev_actions, self.num_prev_actions),
                (self.prev_obs, self.num_prev_obs),
            ):
                if back <= min(most, len(earlier)):
                    parts.append(earlier[-back])
        self.prev_obs.append(self._page)
        return pages.SEPARATOR.join(reversed(parts)), reward, done, None

    def get_available_actions(self) -> dict[str, object]:
        self._begin_if_new()
        return pages.available_actions(self._offered)

    def get_instruction_text(self) -> str:
        self._begin_if_new()
        return pages.instruction_text(self._driver.rollout.observation["task"], self._offered)

    def render(self, mode: str = "human") -> None:
        """Do nothing, as upstream does."""

    def close(self) -> None:
        """Leave the episode. As with upstream, the environment can still be used."""
        self._driver.leave()

    def __getattr__(self, name: str) -> Any:
        if name in _SET_BY_RESET and "_first_draw" in vars(self):
            self._begin_if_new()
            return vars(self)[name]
        member = f"{type(self).__name__}.{name}"
        if "_driver" in vars(self):
            self._driver.note_missing(member)
        raise MissingMember.of(member)

    def _begin_if_new(self) -> None:
        if self._first_draw is not None:
            self._begin(*self.server.goals.draw(self._first_draw))

    def _begin(self, name: str, place: int) -> None:
        server = self.server
        self._first_draw, self.session = None, f"{self.session_prefix or ''}{name}"
        rollout = self._driver.reset(server.goals.task_id(place))
        self._show(rollout.observation["text"], rollout.observation["actions"])
        self._trail: list[str] = []
        self.instruction_text = self.get_instruction_text()
        self.prev_obs, self.prev_actions = [self._page], list[str]()
        goal = server.goals.shown(place, rollout.episode.shown_task, rollout.episode.family)
        server.places[self.session] = place
        server.user_sessions[self.session] = _UserSession(goal=goal, done=False)

    def _show(self, page: str, offered: tuple[str, ...]) -> None:
        rollout, self._offered = self._driver.rollout, offered
        # What answers a question is no page.
        if self.observation_mode in pages.FORMATS or (rollout.actions and is_ask(rollout.actions[-1])):
            self._page = page
        else:
            self._page = self._html() if self.observation_mode == "html" else self._url()

    def _html(self) -> str:
        rollout = self._driver.rollout
        if (visit := visit_of(rollout)).place.view == "done":
            return site_pages.receipt_page(visit.place, visit.progress[-1].score)
        return shop_page(rollout, self.session)

    def _url(self) -> str:
        return self.base_url + text_address(visit_of(self._driver.rollout).place, self.session)

    def _shop_on(self, action: str) -> View:
        """Play on after the episode's end, since upstream lets a search leave the receipt."""
        world, episode = self._driver.rollout.env.world, self._driver.rollout.episode
        shown = episode.shown_task.text
        if not self._offered:
            world.start(episode.goals, shown)
            for earlier in self._trail:
                world.step(earlier, shown)
        view = world.step(action, shown)
        self._show(view.text, view.actions)
        return view

    def _note_purchase(self, reward: float, details: Mapping[str, object] | None) -> None:
        session, episode = self.server.user_sessions[self.session], self._driver.rollout.episode
        session.update(done=True, reward=reward)
        if (parts := reward_parts(episode, details or {})) is not None:
            session["verbose_info"] = parts


class _NoSuchGoal(UsageError, IndexError):
    """A session's number is past the goals, for which upstream raises `IndexError`."""


if find_spec("gym"):
    import_module("gym").register(_GYM_ID, entry_point=f"{__name__}:WebAgentTextEnv")
