import pytest

from taskperturb_envs import generate_pairs
from tests.datasets.conversations.shapes import ids, read, wins, write


@pytest.fixture(scope="module")
def played():
    return list(wins(4))


@pytest.fixture
def pairs(played, tmp_path):
    """The list of tasks only spares the search thousands of games."""

    def made(conversations, **settings):
        file = write(tmp_path / "sft.jsonl", conversations)
        return read(
            generate_pairs(
                trajectories=file,
                **{"out": tmp_path / "out", "tasks": ids(played), "swapped_episodes": 0, **settings},
            )
        )

    return made
