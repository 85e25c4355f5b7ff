"""ALFWorld sets household tasks in text."""

from taskperturb_envs.worlds.alfworld.explorer import explorer

__all__ = ["explorer"]
