"""This module has what the author of a world or a perturbation needs.

These names are stable, wherever their code moves.
"""

from taskperturb_envs.core.task import Edit, Goal, Span, Task
from taskperturb_envs.core.views import Briefing, Facets, Labels, Progress, Source, View
from taskperturb_envs.core.world import Demonstrating, Playing, Prompting, Proposing, Solving, World
from taskperturb_envs.envs.registration import register_world
from taskperturb_envs.perturbations.kinds import Perturbation
from taskperturb_envs.perturbations.validity import check_swap

__all__ = [
    "Briefing", "Demonstrating", "Edit", "Facets", "Goal", "Labels", "Perturbation", "Playing", "Progress",
    "Prompting", "Proposing", "Solving", "Source", "Span", "Task", "View", "World", "check_swap",
    "register_world",
]  # fmt: skip
