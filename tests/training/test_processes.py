"""Two real processes on CPUs, each with the whole model or with half of it."""

# ruff: noqa: E402
import json
import shutil

import numpy as np
import pytest

from tests.support import need_module

need_module("datasets", "train")

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.policies.loading import load_policy
from taskperturb_envs.training import train
from tests.training import small
from tests.training.support import SGD, TOKENS, assert_same_training, in_two_processes, weights

MORE = {"gradient_accumulation_steps": 2, "logging_steps": 1, "save_steps": 4, "use_cpu": True}
ADAM = {"adam_epsilon": 1e-3, "max_grad_norm": 0.5}
"""It has a state to save, and it clips by a norm over all shards. The epsilon keeps rounding small."""
LAUNCHED = {"activation_checkpointing": True, "state_dict_type": "SHARDED_STATE_DICT"}
"""As a launcher's own configuration often has it. The model must be saved whole all the same."""


def train_in_two(model, pairs, out, flags, more):
    flags = f"--weight 1 --steps 8 --batch-size 2 --attention-every 4 --keep 0 4 {flags}".split()
    flags += [f"--trainer-arg={key}={json.dumps(value)}" for key, value in more.items()]
    done = in_two_processes(
        "tests.training.counted", "--model", model, "--examples", pairs, "--out", out, *flags
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Trained for 8 steps") == 1
    held = [json.loads((out.parent / f"held-{rank}.json").read_text()) for rank in range(2)]
    return json.loads((out / "summary.json").read_text()), held


@pytest.mark.parametrize(
    ("fsdp", "lora", "tied", "optimiser", "rate"),
    [
        (False, 0, False, SGD, 0.1),
        (True, 0, False, ADAM, 0.005),
        (True, 2, True, SGD | {"lr_scheduler_type": "linear"}, 0.5),
    ],
    ids=["copies", "shards", "shards-of-a-tied-model-with-lora"],
)
def test_two_processes_train_and_resume_as_one_does(
    pairs, reference, tmp_path, fsdp, lora, tied, optimiser, rate
):
    model, out = small.save_model(tmp_path / "model", tie_word_embeddings=tied), tmp_path / "two"
    more, flags = (
        MORE | optimiser,
        f"--reference {reference} --lora {lora} --learning-rate {rate}" + " --fsdp" * fsdp,
    )
    settings = {"steps": 8, "batch_size": 4, "learning_rate": rate, "attention_every": 4, "keep": [4]}
    settings["reference"] = reference
    one = train(model, pairs, out=tmp_path / "one", weight=1, lora=lora, trainer_args=more, **settings)
    two, held = train_in_two(model, pairs, out, flags, more)

    for own in held:
        assert own["steps"] == list(range(1, 9))
        assert own["share"] == pytest.approx(0.5 if fsdp else 1, abs=0.01)
    assert json.loads((out / "manifest.json").read_text())["processes"] == 2
    scored = [
        json.loads((folder / "reference.json").read_text())["nlls"] for folder in (tmp_path / "one", out)
    ]
    assert np.array(scored[1]) == pytest.approx(np.array(scored[0]), abs=1e-3)
    assert [share["scored"] for share in held] == [24, 24]
    assert weights(out / "step-0").equal(weights(model))
    for name in ("", "step-4", "checkpoint-4"):
        assert_same_training(tmp_path / "one" / name, out / name, model)
        assert load_policy(f"hf:{out / name}", {}).settings["template"] == small.TEMPLATE
    assert [two[key] for key in TOKENS] == [one[key] for key in TOKENS]
    for key in ("loss", "nll", "floor", "floor_active", "log_ratio", "grad_norm"):
        assert [e.get(key) for e in two["log"]] == pytest.approx([e.get(key) for e in one["log"]], abs=1e-3)
    shares = [[entry["parts"]["task"]["share"] for entry in own["attention"]] for own in (one, two)]
    assert len(shares[0]) == 3 and shares[1] == pytest.approx(shares[0], abs=1e-4)

    if fsdp:
        whole = weights(out)
        shutil.rmtree(out / "checkpoint-8")
        for path in (out / "summary.json", *out.glob("*.safetensors")):
            path.unlink()
        resumed, held = train_in_two(model, pairs, out, flags, more)
        assert (held[1]["steps"], held[1]["scored"]) == ([5, 6, 7, 8], 0)
        assert weights(out).equal(whole) and resumed["log"] == two["log"]


@pytest.mark.parametrize(
    ("flags", "more", "size"),
    [("--dtype bfloat16", {}, 2), ("", {"bf16": True, "fsdp_config": LAUNCHED}, 4)],
    ids=["bfloat16", "mixed"],
)
def test_a_sharded_model_learns_in_half_precision(pairs, tmp_path, flags, more, size):
    model = small.save_model(tmp_path / "model", tie_word_embeddings=True)
    summary, held = train_in_two(
        model, pairs, tmp_path / "two", f"--fsdp --learning-rate 0.02 {flags}", MORE | more
    )
    assert held[0]["share"] == pytest.approx(0.5, abs=0.01)
    assert summary["log"][-1]["nll"] < summary["log"][0]["nll"] * 0.7
    saved = weights(tmp_path / "two")
    assert saved.element_size() == size and saved.shape == weights(model).shape


def test_one_process_cannot_shard(model, pairs, tmp_path):
    with pytest.raises(UsageError, match=r"this one is alone\. Start them with `accelerate"):
        train(model, pairs, out=tmp_path, fsdp=True)
