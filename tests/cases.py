"""Every world, data source and engine that the conformance and property suites run on."""

from dataclasses import dataclass, field

from taskperturb_envs.envs.registration import WORLDS
from tests.support import need_module


@dataclass(frozen=True)
class Case:
    """`archive` is the real data to use, and `needs` a module with the extra that has it."""

    name: str
    world: str
    arguments: dict = field(default_factory=dict)
    archive: str | None = None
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
        return {**self.arguments, **({"data": str(real_data(self.archive))} if self.archive else {})}


CASES = [
    Case("alfworld-builtin", "alfworld"),
    Case("alfworld-real", "alfworld", archive="alfworld-put"),
    Case(
        "alfworld-upstream",
        "alfworld",
        {"engine": "upstream"},
        needs=("alfworld", "alfworld"),
        copyable=False,
        examples=1,
    ),
]
