"""A user's world works wherever a built-in one does."""

import subprocess
import sys
import threading
from collections import UserList
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

from examples import custom_world
from examples.custom_world import Belfry
from taskperturb_envs import DataError, NoSolution, diagnose, generate_pairs, probe, validate
from taskperturb_envs.cli.main import main
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.extending import Source, World, register_world
from taskperturb_envs.testing import check_world
from tests.support import FAMILIES, stored_rows
from tests.toy import Bells, bell_task, bells


@pytest.mark.parametrize("family", FAMILIES)
def test_gymnasiums_checker_passes(family):
    env = gym.make("TaskPerturb/Belfry-v0", perturbation=family, split="train")
    check_env(env.unwrapped)
    assert env.spec.max_episode_steps == Belfry.step_limit


def test_workers_play_a_world_that_they_cannot_import():
    @register_world
    class Steeple(Belfry):
        pass

    rows = diagnose("memorizer", env="steeple", workers=2)["rows"]
    assert [(row["pairs"], row["insensitivity"]) for row in rows] == [(4, 1), (4, 1), (4, None)]


def test_the_command_line_takes_a_class_and_never_mixes_two_versions_of_it(tmp_path):
    source = Path(custom_world.__file__).read_text(encoding="utf-8").replace("@register_world", "")
    command = [
        sys.executable,
        "-m",
        "taskperturb_envs",
        "diagnose",
        "--env",
        "py:mine:Belfry",
        "--out",
        "run",
    ]

    def run(text):
        (tmp_path / "mine.py").write_text(text, encoding="utf-8")
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "belfry, data example, split test" in run(source).stdout
    assert "worlds[0].code was" in run(source.replace("ring ", "sound ")).stderr


def test_a_world_of_ones_own_has_no_data_command(capsys):
    assert main(["data", "--env", "belfry"]) == 2
    assert "no data" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("world", "message"),
    [
        (Belfry(), "not a subclass"),
        (type("Empty", (World,), {}), "lacks the methods: load, start, step"),
        (type("WebShop", (Belfry,), {}), "Another world is named 'webshop'"),
        (type("Belfry", (Belfry,), {"__module__": "other"}), "Another world is named 'belfry'"),
        (type("Endless", (Belfry,), {"step_limit": None}), "step_limit must be"),
    ],
)
def test_a_bad_world_is_refused_when_it_is_registered(world, message):
    with pytest.raises(UsageError, match=message):
        register_world(world)


def test_a_world_without_its_attributes_is_told():
    with pytest.raises(UsageError, match="must set `source`"):
        bells(type("Bare", (Belfry,), {"__init__": lambda self: None}))
    with pytest.raises(UsageError, match="task_ids"):
        bells(task_ids=[1, 2])


def test_the_default_rehearsal_stops_at_a_loss_and_leaves_the_episode_alone():
    world, goals = Bells(), [bell_task(colour).goal for colour in ("yellow", "purple")]
    world.start(goals[:1], "")
    assert world.rehearse(["break purple", "wait", "shake", "crash"], goals) == (3, None)
    assert world.goals == goals[:1]
    world.lock = threading.Lock()
    with pytest.raises(UsageError, match="a `rehearse` of its own"):
        world.rehearse([], goals)


@register_world
class Unsolved(World):
    """Only the core."""

    __init__, load, start, step, progress = (
        vars(Belfry)[n] for n in ("__init__", "load", "start", "step", "progress")
    )


@register_world
class GivenUp(Belfry):
    def solve(self, goal):
        raise NoSolution("nobody wrote a solver")


def reader(observation, history):
    named = [action for action in observation["actions"] if action.split()[1] in observation["task"].lower()]
    return named[0] if named else "ask[Which bell?]"


@pytest.mark.parametrize("world", ["unsolved", "givenup"])
def test_a_world_with_no_solver_gets_corrupt_and_reword_pairs(world, tmp_path):
    summary = diagnose([reader, "expert"], env=world, out=tmp_path / "run")
    assert [(row["pairs"], row["unverified"]) for row in summary["rows"][:3]] == [
        (0, False),
        (4, True),
        (4, False),
    ]
    assert summary["rows"][1]["shown_success"] == 1 and "expert: It needs a solver" in summary["notes"][-1]
    path = generate_pairs(trajectories=tmp_path / "run", split="test", out=tmp_path / "pairs")
    assert {row["family"] for row in stored_rows(path.parent, path.name)} == {"corrupt", "reword"}
    assert check_world(world, max_examples=4).unverified


@register_world
class Stocked(Belfry):
    """Its label for the data is not its argument, and it has no split."""

    def __init__(self, data="red,green"):
        self.source, self.task_ids, self.colours = Source("stock", "only"), data.split(","), data.split(",")


@pytest.mark.parametrize(
    "given",
    [{"env": "belfry", "split": "train"}, {"env": "stocked", "data": "pink,grey,tan"}, {"split": "valid"}],
)
def test_trajectories_bring_their_runs_settings(given, tmp_path):
    (row,) = diagnose("expert", perturbation="none", episodes=3, seed=4, out=tmp_path / "run", **given)[
        "rows"
    ]
    (probed,) = probe("memorizer", perturbation="swap", trajectories=tmp_path / "run")["rows"]
    assert (probed["pairs"], probed["skipped"], probed["split"]) == (3, 0, row["split"])
    path = generate_pairs(trajectories=tmp_path / "run", split=given.get("split"), out=tmp_path / "pairs")
    tasks = [
        {row["task_id"] for row in rows}
        for rows in (stored_rows(tmp_path / "run"), stored_rows(path.parent, path.name))
    ]
    assert tasks[0] == tasks[1]


@pytest.mark.parametrize(("side", "world"), [("kept", "alfworld"), ("held", "belfry")])
def test_a_holdout_can_name_a_users_world(side, world):
    asked = {"env": ["alfworld", "belfry"], "holdout": "domain=belfry", "side": side, "episodes": 2}
    assert {(row["env"], row["pairs"]) for row in diagnose("expert", workers=2, **asked)["rows"]} == {
        (world, 2)
    }
    checked = validate(**asked, perturbation="swap")
    assert checked["passed"] and checked["worlds"][0]["repeated"]
    with pytest.raises(UsageError, match="belfrey"):
        diagnose("expert", **asked | {"holdout": "domain=belfrey"})


@pytest.mark.parametrize("offered", [("ring <colour>",), ("ring OBJ",), ("ring [a colour]",), ()])
def test_template_actions_give_rows(offered, tmp_path):
    @register_world
    class Templates(Belfry):
        def step(self, action, shown):
            return super().step(action, shown)._replace(actions=offered)

    path = generate_pairs(Templates, swapped_episodes=0, out=tmp_path)
    assert len(stored_rows(tmp_path, path.name)) == 15


def test_a_world_that_accepts_no_action_is_told(tmp_path):
    with pytest.raises(DataError, match=r"none of the 15 actions.*`accepted`"):
        generate_pairs(
            type("Deaf", (Belfry,), {"accepted": lambda *step: False}), swapped_episodes=0, out=tmp_path
        )


@pytest.mark.parametrize("kind", [list, UserList])
def test_a_repeated_task_id_is_refused_before_anything_is_stored(kind, tmp_path):
    @register_world
    class Doubled(Belfry):
        def __init__(self):
            super().__init__()
            self.task_ids = kind([*self.task_ids, "brown"])

    with pytest.raises(UsageError, match=r"'brown' 2 times.*list each once"):
        diagnose("expert", env="doubled", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
