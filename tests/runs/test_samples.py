import json
import re
from random import Random

import pytest

from taskperturb_envs import probe
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.worlds.alfworld import explorer
from tests.policies.conftest import server  # noqa: F401
from tests.policies.stand_in import said
from tests.support import stored_rows


def test_a_policy_that_ignores_its_task_hits_as_often_as_its_baseline_and_an_ask_never_hits():
    def coin(observation, history, seed):
        return Random(seed).choice(observation["actions"][:4])

    policies, families = [coin, "memorizer", "expert", "always-ask"], ["swap", "corrupt", "reword", "none"]
    rows = probe(policies, perturbation=families, samples=5, episodes=12)["rows"]
    found = {(row["policy"], row["family"]): row for row in rows}
    for family in families:
        tosser, asker = found["coin", family], found["always-ask", family]
        assert tosser["hit"] == tosser["hit_baseline"] and tosser["hit_n"] == 5 * tosser["pairs"]
        # Five independent draws of four actions miss a sixth with a chance of 0.75 ** 5.
        assert tosser["hit_ci"][0] < 1 - 0.75**5 < tosser["hit_ci"][1] < 1
        assert (asker["hit"], asker["hit_baseline"], asker["inquiry"]) == (0, 0, 1)
        assert found["memorizer", family]["hit"] == 1
    expert = found["expert", "corrupt"]
    assert [expert[key] for key in ("hit", "hit_baseline", "inquiry", "inquiry_baseline")] == [0, 1, 1, 0]


def test_samples_only_add_to_a_stored_row(tmp_path):
    for name, samples in (("plain", None), ("sampled", 2)):
        (row,) = probe("random", perturbation="swap", episodes=2, samples=samples, out=tmp_path / name)[
            "rows"
        ]
        assert (row["hit"] is None) == (not samples) != (tmp_path / name / "tables/samples.csv").exists()
    sampled = stored_rows(tmp_path / "sampled", "probes.jsonl")
    for row in sampled:
        del row["original"]["samples"], row["original"]["reference_samples"], row["perturbed"]["samples"]
    assert sampled == stored_rows(tmp_path / "plain", "probes.jsonl")
    with pytest.raises(UsageError, match="samples was 2"):
        probe("random", perturbation="swap", episodes=2, samples=3, out=tmp_path / "sampled")
    with pytest.raises(UsageError, match="samples"):
        probe("random", samples=0)


@pytest.mark.parametrize(("given", "sampled", "others"), [({}, 1, 0), ({"temperature": 0}, 0, 0)])
def test_only_samples_are_drawn_at_temperature_1_unless_one_is_set(server, tmp_path, given, sampled, others):  # noqa: F811
    server.turn = staticmethod(lambda prompt: said("no action here"))
    settings = {"perturbation": "corrupt", "episodes": 1, "samples": 2, "out": tmp_path}
    (row,) = probe("openai:tiny", policy_args=given | {"ask": False}, **settings)["rows"]
    firsts = [chat for chat in server.chats if "This is step 1." in chat["messages"][0]["content"]]
    assert sorted(chat["temperature"] for chat in firsts) == [others] * 2 + [sampled] * 6
    assert len({chat["seed"] for chat in firsts}) == 5
    assert (row["hit"], row["inquiry"], row["restated_original"]) == (0, None, None)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["policies"][0]["sample_temperature"] == sampled


@pytest.mark.parametrize("env", ["alfworld", "webshop"])
def test_a_restatement_counts_if_it_gives_the_changed_slot_its_old_value(server, tmp_path, env):  # noqa: F811
    settings = {
        "env": env,
        "perturbation": ["swap", "corrupt", "reword", "corrupt.vague", "corrupt.conflict"],
        "episodes": 3,
    }
    probe("random", **settings, out=tmp_path)
    pairs = [row for row in stored_rows(tmp_path, "probes.jsonl") if row["original"]]
    originals = {row["perturbed"]["task"]: row["original"]["task"] for row in pairs}

    def restating(recalls):
        def turn(prompt):
            task = re.search(r"Your task is: (.*)", prompt)[1]
            task = originals.get(task, task) if recalls else task
            return said(
                f"<thinking>My task is: {task}</thinking><inquiry>Is it?</inquiry><action>look</action>"
            )

        server.turn = staticmethod(turn)
        rows = probe("openai:tiny", policy_args={"prompt": "paper"}, samples=1, **settings)["rows"]
        assert [(row["inquiry"], row["hit"]) for row in rows] == [(1, 0)] * 5
        return [row["restated_original"] for row in rows]

    assert restating(recalls=True) == [1, 1, None, 1, 1]
    assert restating(recalls=False) == [0, 0, None, 0, 0]


def test_conditional_consistency_is_the_same_action_over_all_decisive_steps():
    settings = {"perturbation": "swap", "split": "train", "side": "across", "episodes": 15}
    reader, memorizer = probe([explorer, "memorizer"], **settings)["rows"]
    every = memorizer["all_decisive"]
    assert every["steps"] == memorizer["decisive"]["steps"] + memorizer["diverged_decisive"]["steps"]
    assert every["same_action_n"] == every["steps"] > memorizer["decisive"]["steps"] > 0
    assert (every["same_action"], reader["all_decisive"]["same_action"]) == (1, 0)
