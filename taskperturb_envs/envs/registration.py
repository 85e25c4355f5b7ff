"""This module has the worlds on offer. A world's code is imported only when it is used."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import gymnasium as gym
from gymnasium.envs.registration import WrapperSpec

from taskperturb_envs.core.errors import UsageError, unknown, whole_number
from taskperturb_envs.core.fingerprints import fingerprint, source_sha256
from taskperturb_envs.core.importing import PREFIX, load_object
from taskperturb_envs.core.world import World
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.gym_world import AnyEnv, GymWorld
from taskperturb_envs.envs.sides import KNOWN_WORLDS
from taskperturb_envs.envs.task_lists import step_limit
from taskperturb_envs.envs.wrappers import is_perturbed
from taskperturb_envs.results.episodes import Settings

W = TypeVar("W", bound=type[World])


class WorldEntry(NamedTuple):
    """This is all that is known of a world before its code is imported.

    `world` is the `World` class and `data` a module with `installed` and `download`, as import paths.
    `threads` is how many of a batch's environments step at once, which pays if the engine is in other
    processes. A user's world is the class itself, with no `data`, and with its source file's fingerprint as
    `code`.
    """

    env_id: str
    step_limit: int
    world: str | Callable[..., World]
    data: str | None = None
    code: str | None = None
    threads: int = 1


WORLDS = {
    "alfworld": WorldEntry(
        "TaskPerturb/ALFWorld-v0",
        50,
        "taskperturb_envs.worlds.alfworld.world:ALFWorld",
        "taskperturb_envs.worlds.alfworld.data",
    ),
    "scienceworld": WorldEntry(
        "TaskPerturb/ScienceWorld-v0",
        200,
        "taskperturb_envs.worlds.scienceworld.world:ScienceWorld",
        "taskperturb_envs.worlds.scienceworld.data",
        threads=16,
    ),
    "webshop": WorldEntry(
        "TaskPerturb/WebShop-v0",
        15,
        "taskperturb_envs.worlds.webshop.world:WebShop",
        "taskperturb_envs.worlds.webshop.data",
    ),
}


EnvArgument = str | AnyEnv | Callable[[], AnyEnv] | type[World]
_ADDED: dict[str, WorldEntry] = {}


def register_worlds() -> None:
    for name, entry in WORLDS.items():
        _register(name, entry)


def register_world(world: W) -> W:
    """Offer a `World` subclass, say `Kitchen`, as "TaskPerturb/Kitchen-v0" and as the env "kitchen".

    Returns the class, so it serves as a decorator.
    """
    if not (isinstance(world, type) and World in world.__mro__):
        raise UsageError(f"{world!r} is not a subclass of taskperturb_envs.extending.World.")
    if missing := sorted(world.__abstractmethods__):
        raise UsageError(f"The world {world.__name__} lacks the methods: {', '.join(missing)}.")
    name = world.__name__.lower()
    limit = whole_number(f"{world.__name__}.step_limit", world.step_limit, 1)
    code, old = source_sha256(world), _ADDED.get(name)
    # A notebook's cell may run twice, and one file may be imported under two names.
    if name in WORLDS or (old and old.code != code and old.world.__module__ != world.__module__):
        raise UsageError(f"Another world is named {name!r}. Rename the class {world.__name__}.")
    add_entry(name, WorldEntry(f"TaskPerturb/{world.__name__}-v0", limit, world, code=code))
    return world


def add_entry(name: str, entry: WorldEntry) -> None:
    """Register a world. This is also how a worker learns of a world that the user's script registered."""
    if name not in WORLDS:
        _ADDED[name] = entry
        gym.registry.pop(entry.env_id, None)
        _register(name, entry)


def world_name(env: EnvArgument) -> str:
    """Return a world's short name.

    A class, a `py:module:object` or another project's environment is registered.
    """
    if isinstance(env, str):
        ours = {key: name for name, entry in (WORLDS | _ADDED).items() for key in (name, entry.env_id)}
        if env in ours:
            return ours[env]
        if env.startswith(PREFIX):
            return world_name(load_object(env))
        if env not in gym.registry and not set(env) & set(":/"):
            raise unknown("env", env, [*WORLDS, *_ADDED, "py:module:Class", "a Gymnasium id"])
    elif isinstance(env, type) and not issubclass(env, gym.Env):
        if all(entry.world is not env for entry in _ADDED.values()):
            register_world(cast(type[World], env))
        return env.__name__.lower()
    return _register_gym_env(env)


def _register_gym_env(given: Any) -> str:
    try:
        env = gym.make(given) if isinstance(given, str) else given() if callable(given) else given
    except (gym.error.Error, ImportError) as error:
        raise UsageError(f"Unknown env {given!r}. {error}") from None
    if not isinstance(env, gym.Env) or isinstance(env.unwrapped, TaskPerturbEnv):
        raise UsageError(
            f"env must be a world's short name, a World class or another Gymnasium env, not {env}."
        )
    if is_perturbed(env):
        raise UsageError("Give the environment without PerturbTask. The run perturbs it, given a task_key.")
    spec = env.spec
    name = (spec.name if spec else type(env.unwrapped).__name__).lower()
    if name in WORLDS or name in gym.registry or (name in _ADDED and isinstance(_ADDED[name].world, type)):
        name += "-env"
    # A spec names the module that a worker must import, which an id alone does not.
    make = (
        partial(gym.make, spec)
        if spec and isinstance(given, str)
        else given
        if callable(given)
        else partial(copy.deepcopy, env)
    )
    try:
        (env if env is not given else make()).close()
    except TypeError as error:
        raise UsageError(f"{env} cannot be copied ({error}). Give a function that makes it.") from error
    limit = (spec and spec.max_episode_steps) or GymWorld.step_limit
    code = fingerprint(type(env.unwrapped))
    add_entry(
        name,
        WorldEntry(f"TaskPerturb/{name}-v0", limit, partial(GymWorld, make, name), code=code),
    )
    return name


def world_entry(env: EnvArgument) -> WorldEntry:
    name = world_name(env)
    return WORLDS.get(name) or _ADDED[name]


def step_limit_in(name: str, arguments: Settings) -> int:
    """Return the step limit that these arguments give a world's tasks, apart from any by task type."""
    return step_limit("max_episode_steps", arguments.get("max_episode_steps", world_entry(name).step_limit))


def make(name: str, arguments: Settings) -> TaskPerturbEnv:
    """Make an environment by its world's short name. It applies its step limit itself, with no wrapper."""
    limited = {**arguments, "max_episode_steps": step_limit_in(name, arguments)}
    return TaskPerturbEnv(world_entry(name).world, **limited)


def _register(name: str, entry: WorldEntry) -> None:
    KNOWN_WORLDS[name] = None
    gym.register(
        entry.env_id,
        entry_point="taskperturb_envs.envs.env:TaskPerturbEnv",
        kwargs={"world": entry.world},
        max_episode_steps=entry.step_limit,
        # The environment enforces the order itself, also after a reset that was refused.
        order_enforce=False,
        disable_env_checker=True,
        additional_wrappers=(
            WrapperSpec("StopAtTruncation", "taskperturb_envs.envs.wrappers:StopAtTruncation", {}),
        ),
    )
