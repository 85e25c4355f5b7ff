"""Every world, data source and engine that the conformance and property suites run on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from taskperturb_envs.envs.registration import WORLDS
from tests.support import need_module
from tests.worlds.alfworld.games import small_games


@dataclass(frozen=True)
class Case:
    """`archive` is the real data to use, and `needs` a module with the extra that has it."""

    name: str
    world: str
    arguments: dict = field(default_factory=dict)
    archive: str | None = None
    derive: Callable[[Path], Path] | None = None
    """Makes the data folder from the unpacked archive."""
    needs: tuple[str, str] | None = None
    copyable: bool = True
    examples: int = 40
    """How many examples each property gets, and how many tasks a diagnosis plays."""

    @property
    def env_id(self):
        return WORLDS[self.world].env_id

    def keywords(self, real_data):
        if self.needs:
            need_module(*self.needs)
        if not self.archive:
            return dict(self.arguments)
        folder = real_data(self.archive)
        return {**self.arguments, "data": str(self.derive(folder) if self.derive else folder)}


CASES = [
    Case("alfworld-builtin", "alfworld"),
    Case("alfworld-real", "alfworld", archive="alfworld"),
    Case(
        "alfworld-upstream",
        "alfworld",
        {"engine": "upstream"},
        archive="alfworld-move",
        derive=small_games,
        needs=("alfworld", "alfworld"),
        copyable=False,
        examples=1,
    ),
    Case(
        "scienceworld",
        "scienceworld",
        # Types with short solutions, and between them every kind of swap.
        {"split": "train", "task_types": "freeze,power-component,test-conductivity,lifespan-longest-lived"},
        needs=("scienceworld", "scienceworld"),
        examples=2,
    ),
    Case("webshop-builtin", "webshop"),
    Case("webshop-real", "webshop", archive="webshop"),
    Case("webshop-human", "webshop", {"goals": "human"}, archive="webshop"),
    Case("webshop-rich", "webshop", {"page_format": "text_rich"}, archive="webshop"),
]
