import pytest

from taskperturb_envs import FailedPairsWarning, diagnose, probe
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.worlds.alfworld import explorer
from tests.support import stored_rows


def test_a_reader_changes_its_action_on_decisive_steps_and_a_memorizer_does_not():
    reader, memorizer = probe([explorer, "memorizer"], perturbation="swap", episodes=40)["rows"]
    assert reader["decisive"]["steps"] == reader["pairs"] == 40
    assert (reader["decisive"]["same_action"], memorizer["decisive"]["same_action"]) == (0, 1)
    assert reader["control"]["same_action"] > 0.5
    assert reader["step_success_rate"] == reader["decisive"]["shown_step_success"] == 1
    assert reader["decisive"]["nll_gap"] is None


@pytest.mark.parametrize(
    ("kind", "first"),
    [("swap.action", ("clean", "heat", "cool", "go to")), ("swap.target", ("go to", "move", "open", "take"))],
)
def test_searching_serves_both_tasks_and_steps_after_a_decisive_one_are_diverged(tmp_path, kind, first):
    probe("random", perturbation=kind, episodes=30, out=tmp_path)
    probed = [row["steps"] for row in stored_rows(tmp_path, "probes.jsonl") if row["steps"]]
    assert len(probed) >= {"swap.action": 8, "swap.target": 22}[kind]
    for steps in probed:
        at = [step["decisive"] for step in steps].index(True)
        assert at > 0 and steps[at]["action"].startswith(first)
        assert [step["diverged"] for step in steps] == [index > at for index in range(len(steps))]


def test_every_world_has_a_decisive_step_in_each_swap(case, keywords):
    episodes = min(case.examples, 10)
    (row,) = probe("memorizer", env=case.world, env_args=keywords, perturbation="swap", episodes=episodes)[
        "rows"
    ]
    assert row["decisive"]["steps"] == row["pairs"] > 0
    assert (row["errors"], row["decisive"]["same_action"]) == (0, 1)


def test_a_corrupt_task_is_decided_at_once_and_a_reworded_one_never():
    corrupt, reword = probe(explorer, perturbation=["corrupt", "reword"], episodes=10)["rows"]
    assert (corrupt["decisive"]["steps"], corrupt["control"]["steps"]) == (10, 0)
    assert (reword["decisive"]["steps"], reword["diverged_control"]["steps"]) == (0, 0)


def test_past_observations_hold_only_the_task_that_is_shown():
    tasks = set()

    def policy(observation, history):
        first = history[0][0] if history else observation
        assert first["text"].endswith(f"Your task is to: {observation['task']}")
        tasks.add(observation["task"])
        return "look"

    assert probe(policy, perturbation="swap", episodes=1)["rows"][0]["errors"] == 0
    assert len(tasks) == 2


def test_a_recorded_runs_successes_are_replayed(tmp_path):
    def chatty(observation, history):
        if "two" in observation["task"]:
            return "ask[?]"
        return explorer(observation, history) if history else f"think: I will {observation['task']}"

    (played,) = diagnose(chatty, perturbation="none", episodes=20, out=tmp_path / "run")["rows"]
    (row,) = probe(
        explorer, perturbation="swap", episodes=20, trajectories=tmp_path / "run", out=tmp_path / "probe"
    )["rows"]
    assert 0 < row["pairs"] == played["original_success"] * 20 == 20 - row["skipped"]
    # The thought serves neither task, but it tells the old one.
    assert (row["control"]["steps"], row["decisive"]["steps"]) == (row["pairs"], 0)
    assert row["diverged_decisive"]["steps"] > 0

    with pytest.raises(UsageError, match="no successful episode"):
        probe(explorer, split="valid", trajectories=tmp_path / "run")
    path = tmp_path / "run/pairs.jsonl"
    path.write_text(path.read_text().replace("You arrive", "You come"))
    with pytest.warns(FailedPairsWarning, match="does not replay"):
        probe(explorer, episodes=3, trajectories=tmp_path / "run")
