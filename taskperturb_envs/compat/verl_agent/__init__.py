"""These are the builders that verl-agent and its forks import, each over one batch in this process."""

from taskperturb_envs.compat.verl_agent.alfworld import build_alfworld_envs
from taskperturb_envs.compat.verl_agent.insensitivity import log_insensitivity
from taskperturb_envs.compat.verl_agent.replacing import replace_tasks
from taskperturb_envs.compat.verl_agent.sciworld import build_sciworld_envs
from taskperturb_envs.compat.verl_agent.webshop import build_webshop_envs

__all__ = [
    "build_alfworld_envs",
    "build_sciworld_envs",
    "build_webshop_envs",
    "log_insensitivity",
    "replace_tasks",
]
