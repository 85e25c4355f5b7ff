"""`pytest -m gpu` runs everything that uses a device, on tiny random models, and compares it with the CPU.

Without a GPU the device is the CPU, and batches of other sizes are all that differs.
"""

# ruff: noqa: E402
import json

import pytest

from tests.support import need_module, stored_rows

need_module("trl", "train")

import torch
import transformers
import trl

from examples.custom_world import COLOURS
from examples.grpo import tiny_model
from taskperturb_envs import diagnose, probe, train
from taskperturb_envs.policies.models.backend import Query
from taskperturb_envs.policies.models.local.hf import HFBackend
from taskperturb_envs.training.grpo import GRPOTrainer
from tests.training import small
from tests.training.support import SGD, weights

# A driver's or a kernel's warning is no failure of ours.
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("default")]

ON_CPU = not torch.cuda.is_available()
WORLD = {"env": "belfry", "perturbation": "swap", "episodes": 3, "env_args": {"max_episode_steps": 3}}
SIDES = ("original", "perturbed")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    colours = sorted({colour for split in COLOURS.values() for colour in split})
    with torch.random.fork_rng(devices=[]):
        folder = tiny_model(tmp_path_factory.mktemp("tiny"), [f"ring {c}" for c in colours], colours)
        # Larger weights, so that a reply depends on its prompt and no two tokens nearly tie.
        config = transformers.AutoConfig.from_pretrained(folder, initializer_range=0.3, num_key_value_heads=1)
        transformers.LlamaForCausalLM(config).save_pretrained(folder)
    (folder / "prompt.txt").write_text("{task} {past_actions} {observation} <action>")
    return folder


def prompting(model):
    return {"prompt": model / "prompt.txt", "ask": False}


def on_both(command, model, folder, file, **settings):
    """Return the episodes of a run on the device in batches, and of one on the CPU alone."""
    runs = []
    for device, concurrency in (("auto", 8), ("cpu", 1)):
        arguments = prompting(model) | {"max_tokens": 3, "device": device} | settings
        command(f"hf:{model}", policy_args=arguments, concurrency=concurrency, out=folder / device, **WORLD)
        rows = stored_rows(folder / device, file)
        assert [row["error"] for row in rows] == [None] * 3
        runs.append([row[side] for row in rows for side in SIDES])
    return runs


@pytest.mark.parametrize("mode", ["generate", "pick"])
def test_a_diagnosis_plays_as_on_the_cpu(model, tmp_path, mode):
    device, cpu = on_both(diagnose, model, tmp_path, "pairs.jsonl", mode=mode)
    assert device == cpu and len({tuple(episode["actions"]) for episode in cpu}) > (mode == "generate")
    assert json.loads((tmp_path / "auto/manifest.json").read_text())["policies"][0]["dtype"] == "float32"


def test_a_probe_has_the_likelihoods_and_attention_of_the_cpu(model, tmp_path):
    for device, cpu in zip(*on_both(probe, model, tmp_path, "probes.jsonl", attention=True), strict=True):
        assert device["nlls"] == pytest.approx(cpu["nlls"], abs=1e-3) and min(cpu["nlls"]) > 0
        assert cpu["attention"]
        for one, other in zip(device["attention"], cpu["attention"], strict=True):
            assert one["share"]["task"] == pytest.approx(other["share"]["task"], abs=1e-3)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_keeps_its_cache_and_scores_near_the_cpu(model, dtype):
    queries, menus = [Query("red green " * n) for n in (1, 5, 40)], [["blue red", "blue white"]] * 3
    half, cpu = HFBackend(str(model), dtype=dtype), HFBackend(str(model), device="cpu")
    for one, other in zip(half.score(queries, menus), cpu.score(queries, menus), strict=True):
        assert one.nlls == pytest.approx(other.nlls, abs=0.3)
    assert half._cache and half.load()[0].dtype == getattr(torch, dtype)


def test_a_sample_depends_on_its_seed_alone(model):
    def states():
        return [state.tolist() for state in (torch.get_rng_state(), *torch.cuda.get_rng_state_all())]

    def sample(queries):
        return backend.generate(queries, 8, 2.0, [lambda reply: False] * len(queries))

    backend, before = HFBackend(str(model)), states()
    queries = [Query("red green", seed=seed) for seed in range(4)]
    together = sample(queries)
    assert together == [sample([query])[0] for query in queries] and len(set(together)) > 1
    assert states() == before


def test_train_takes_the_step_that_the_cpu_takes(tmp_path):
    start, examples = small.save_model(tmp_path / "start"), small.write(tmp_path / "rows.jsonl", small.rows())
    for name, use_cpu, passes in (("device", ON_CPU, 1), ("cpu", True, 2)):
        more = SGD | {"use_cpu": use_cpu, "gradient_accumulation_steps": passes}
        settings = {"steps": 1, "batch_size": 48 // passes, "learning_rate": 0.5, "trainer_args": more}
        train(start, examples, out=tmp_path / name, **settings)
    assert (weights(tmp_path / "cpu") - weights(start)).abs().max() > 1e-2
    assert (weights(tmp_path / "cpu") - weights(tmp_path / "device")).abs().max() < 1e-3


def test_grpo_learns_in_mixed_precision_from_cached_rollouts(model, tmp_path, monkeypatch):
    monkeypatch.setattr("taskperturb_envs.policies.models.local.hf.write_afresh", None)
    config = trl.GRPOConfig(
        str(tmp_path),
        max_steps=3,
        num_generations=16,
        per_device_train_batch_size=32,
        max_completion_length=2,
        # So hot that some episodes win by chance, whatever a device draws.
        temperature=10.0,
        learning_rate=1e-2,
        use_cpu=ON_CPU,
        bf16=True,
        report_to="none",
    )
    trainer = GRPOTrainer(model, config, policy_args=prompting(model), **WORLD)
    trainer.train()
    trainer.save_model()
    assert 1e-3 < (weights(tmp_path) - weights(model)).abs().max() < 1
