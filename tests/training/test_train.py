import json
import math
import random
import re

import numpy as np
import pytest

from taskperturb_envs import generate_pairs
from taskperturb_envs.cli.main import main
from taskperturb_envs.core.errors import NotFinite, UsageError
from taskperturb_envs.policies.loading import load_policy
from taskperturb_envs.training import train
from tests.support import need_module
from tests.training import small

need_module("datasets", "train")
import torch  # noqa: E402
import transformers  # noqa: E402

from taskperturb_envs.policies.models.local.checkpoint import Checkpoint  # noqa: E402
from taskperturb_envs.training.pair_loss import PairLoss, pair_dataset  # noqa: E402
from taskperturb_envs.training.trainer import PairTrainer  # noqa: E402
from tests.training.support import SGD, TOKENS, assert_same_training, loaded, weights  # noqa: E402


def spelled(tokenizer, prompt, action):
    return tokenizer(prompt)["input_ids"], tokenizer.convert_tokens_to_ids(
        ["<action>", *action.split(), "</action>", "</s>"]
    )


def test_weight_zero_is_the_stock_trainer(model, pairs, tmp_path):
    more = {**SGD, "gradient_accumulation_steps": 2}
    summary = train(model, pairs, out=tmp_path / "ours", weight=0, learning_rate=0.1, trainer_args=more)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, pad_token="</s>")
    texts = [spelled(tokenizer, row["prompt"], row["action"]) for row in small.rows()]
    stock = transformers.Trainer(
        loaded(model),
        transformers.TrainingArguments(
            tmp_path / "stock", num_train_epochs=1, learning_rate=0.1, seed=0, **more
        ),
        transformers.DataCollatorForSeq2Seq(tokenizer),
        [{"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply} for prompt, reply in texts],
    )
    stock.train()
    assert_same_training(tmp_path / "ours", stock.model, model)
    assert summary["original_tokens"] == sum(len(prompt + reply) - 1 for prompt, reply in texts)
    assert summary["perturbed_tokens"] == 0


def own_trainer(model, pairs, out, settings, **keywords):
    from trl import SFTConfig, SFTTrainer

    class Trainer(PairLoss, SFTTrainer):
        pass

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    keywords.setdefault("train_dataset", pair_dataset(pairs, tokenizer, max_length=256))
    args = SFTConfig(out, bf16=False, report_to="none", **SGD, **settings)
    return Trainer(loaded(model), args, processing_class=tokenizer, **keywords)


@pytest.mark.parametrize(("weight", "named"), [(0, False), (0.7, False), (0.7, True)])
def test_trls_trainer_with_the_public_loss_trains_as_train_does(
    model, reference, pairs, tmp_path, weight, named
):
    more, loss = (
        {"gradient_accumulation_steps": 2},
        {"weight": weight, "reference": reference if named else None},
    )
    train(model, pairs, out=tmp_path / "ours", learning_rate=0.1, trainer_args=SGD | more, **loss)
    settings = {"num_train_epochs": 1, "learning_rate": 0.1, "seed": 0, **more}
    theirs = own_trainer(model, pairs, tmp_path / "theirs", settings, **loss)
    theirs.train()
    assert_same_training(tmp_path / "ours", theirs.model, model)


@pytest.mark.parametrize(
    ("settings", "keywords", "said"),
    [
        ({"packing": True}, {}, "cannot heed packing"),
        ({"loss_type": "dft"}, {}, "cannot heed loss_type"),
        ({}, {"eval_dataset": []}, "cannot heed eval_dataset"),
        ({}, {"train_dataset": small.rows()}, "Make it with pair_dataset"),
    ],
)
def test_the_public_loss_refuses_what_it_would_ignore(model, pairs, tmp_path, settings, keywords, said):
    with pytest.raises(UsageError, match=said):
        own_trainer(model, pairs, tmp_path, settings, **keywords)


def test_the_public_loss_refuses_several_gpus_in_one_process(model, pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.TrainingArguments, "n_gpu", 2)
    rows = pair_dataset(pairs, transformers.AutoTokenizer.from_pretrained(model), max_length=256)
    with pytest.raises(UsageError, match="sees 2 GPUs"):
        PairTrainer(model=loaded(model), args=transformers.TrainingArguments(tmp_path), train_dataset=rows)


def test_bfloat16_weights_learn_and_are_saved_at_half_the_size(model, pairs, tmp_path):
    summary = train(model, pairs, out=tmp_path, dtype="bfloat16", steps=30, learning_rate=1e-2)
    assert summary["log"][-1]["nll"] < summary["log"][0]["nll"] / 2
    assert weights(tmp_path).dtype == torch.bfloat16
    saved, start = ((folder / "model.safetensors").stat().st_size for folder in (tmp_path, model))
    assert saved < 0.55 * start


def test_two_passes_train_as_one_does_with_less_padding(model, pairs, tmp_path, monkeypatch):
    padding = {}
    for name, least_saving in {"one": 1, "two": 0.01}.items():
        monkeypatch.setattr("taskperturb_envs.training.scoring._LEAST_SAVING", least_saving)
        summary = train(
            model, pairs, out=tmp_path / name, weight=1, steps=4, learning_rate=0.1, trainer_args=SGD
        )
        padding[name] = summary["padding_tokens"]
    assert padding["two"] < padding["one"]
    assert_same_training(tmp_path / "one", tmp_path / "two", model)


def test_the_folder_and_its_kept_steps_are_policies_prompted_as_in_training(
    pairs, tmp_path, tmp_path_factory
):
    # With the usual small weights, it would take far longer to read its task.
    model = small.save_model(tmp_path_factory.mktemp("model"), initializer_range=0.15)
    before = (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())  # noqa: NPY002
    summary = train(model, pairs, weight=0.3, out=tmp_path, steps=90, learning_rate=1e-2, keep=[0, 80])
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())  # noqa: NPY002
    assert summary == json.loads((tmp_path / "summary.json").read_text())
    assert summary["log"][-1]["log_ratio"] > 1 > summary["log"][0]["log_ratio"]
    assert "By step 90 the floor was" in (tmp_path / "report.html").read_text()
    assert weights(tmp_path / "step-0").equal(weights(model))
    for folder in (tmp_path, tmp_path / "step-80", tmp_path / "checkpoint-90"):
        policy = load_policy(f"hf:{folder}", {})
        assert (policy.settings["template"], policy.settings["ask"]) == (small.TEMPLATE, None)
        assert (policy.settings["max_tokens"], policy.settings["max_prompt_chars"]) == (64, 900)
        replies = policy.batch.answer([small.turn(thing, ["go to shelf 2"]) for thing in small.THINGS])
        assert [reply.action for reply in replies] == [f"take {thing}" for thing in small.THINGS]
    assert "<think>" in load_policy(f"hf:{tmp_path}", {"prompt": "step"}).settings["template"]


@pytest.mark.parametrize("lora", [0, 2])
def test_an_interrupted_run_goes_on_to_the_same_model(pairs, tmp_path, monkeypatch, lora):
    model = small.save_model(tmp_path / "model", attention_dropout=0.2)
    more = {"save_steps": 4, "logging_steps": 2, "use_cpu": True}
    settings = {"steps": 14, "learning_rate": 1e-2, "lora": lora, "trainer_args": more, "attention_every": 5}
    settings["weight"] = 1
    whole = train(model, pairs, out=tmp_path / "whole", **settings)
    account, taken = PairTrainer.account, []

    def interrupted(trainer):
        taken.append(trainer.state.global_step)
        if len(taken) == 13:
            raise KeyboardInterrupt
        account(trainer)

    monkeypatch.setattr(PairTrainer, "account", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(model, pairs, out=tmp_path / "cut", **settings)
    # As if it had been killed while it saved.
    (tmp_path / "cut/checkpoint-12/spent.json").unlink()
    (tmp_path / "cut/checkpoint-12/optimizer.pt").write_bytes(b"")
    with pytest.raises(UsageError, match=r"other settings: replacement was 'nearest', and is now 'swap'"):
        train(model, pairs, out=tmp_path / "cut", replacement="swap", **settings)
    resumed = train(model, pairs, out=tmp_path / "cut", **settings)
    assert train(model, pairs, out=tmp_path / "cut", **settings) == resumed
    # As if it had been killed after its last checkpoint.
    (tmp_path / "cut/summary.json").unlink()
    assert train(model, pairs, out=tmp_path / "cut", **settings) == resumed
    assert taken[13:] == list(range(9, 15))
    for key in (*TOKENS, "log", "attention"):
        assert resumed[key] == whole[key]
    assert [entry["step"] for entry in whole["attention"]] == [0, 5, 10, 14]
    # Watching attention leaves training as it was.
    train(model, pairs, out=tmp_path / "unwatched", **settings | {"attention_every": None})
    assert len({Checkpoint.find(str(tmp_path / name)).version for name in ("whole", "cut", "unwatched")}) == 1


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_adapter_in_mixed_precision_reloads_anywhere_and_can_be_trained_further(
    model, pairs, tmp_path, monkeypatch, device
):
    if device == "cuda" and torch.cuda.device_count() != 1:
        pytest.skip("needs exactly one GPU")
    more = {"use_cpu": device == "cpu", "bf16": True, "activation_checkpointing": True}
    settings = {
        "lora": 4,
        "weight": 0.3,
        "steps": 10,
        "learning_rate": 1e-2,
        "attention_every": 10,
        "trainer_args": more,
    }
    monkeypatch.chdir(model.parent)
    first = train(model.name, pairs, out=tmp_path / "first", **settings)
    monkeypatch.chdir(tmp_path)
    second = train("first", pairs, out="second", **settings)
    assert json.loads((tmp_path / "second/manifest.json").read_text())["dtype"] == "bfloat16"
    assert (tmp_path / "second/adapter_model.safetensors").exists()
    assert second["log"][0]["nll"] < first["log"][0]["nll"]
    turn = small.turn("mug")._replace(scored="take mug")
    wording = {"prompt": tmp_path / "prompt.txt", "ask": False, "max_tokens": 4}
    wording["prompt"].write_text(small.TEMPLATE)
    nlls = [
        load_policy(f"hf:{name}", wording).batch.answer([turn])[0].nll for name in (model, "first", "second")
    ]
    assert nlls[0] > nlls[1] > nlls[2]


@pytest.mark.parametrize(("rate", "what"), [(1e30, "loss is"), (math.inf, "weights are")])
def test_training_that_diverges_stops_and_keeps_the_last_good_checkpoint(
    model, pairs, tmp_path, monkeypatch, rate, what
):
    account = PairTrainer.account

    def sabotaged(trainer):
        account(trainer)
        if trainer.state.global_step == 3:
            trainer.optimizer.param_groups[0]["lr"] = rate

    monkeypatch.setattr(PairTrainer, "account", sabotaged)
    with pytest.raises(NotFinite, match=f"The {what} not finite .* last good checkpoint is .*checkpoint-2"):
        train(model, pairs, out=tmp_path, steps=9, trainer_args={"save_steps": 2, "use_cpu": True})
    assert weights(tmp_path / "checkpoint-2").abs().max() < 2
    assert not (tmp_path / "summary.json").exists() and not (tmp_path / "model.safetensors").exists()


def test_the_command_generates_its_examples_and_reports_attention(tmp_path, capsys):
    (tmp_path / "prompt.txt").write_text(small.TEMPLATE)
    wording = {"prompt": tmp_path / "prompt.txt", "ask": False}
    path = generate_pairs(episodes=2, swapped_episodes=4, seed=3, **wording, out=tmp_path / "pairs")
    words = sorted(set(re.findall(r"\w+", path.read_text())))
    model = small.save_model(tmp_path / "model", words)
    flags = (
        "--episodes 2 --seed 3 --no-ask --imitate --steps 2 --attention-every 1 --trainer-arg use_cpu=true"
    )
    command = ["train", "--model", model, "--prompt", wording["prompt"], "--out", tmp_path / "out"]
    assert main([*map(str, command), *flags.split()]) == 0
    assert (tmp_path / "out/pairs/examples.jsonl").read_bytes() == path.read_bytes()
    page = (tmp_path / "out/report.html").read_text()
    assert main(["report", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out.count("The task's share of attention") == 2
    for name in ("loss", "attention", "attention-by-layer"):
        assert (tmp_path / f"out/figures/{name}.svg").read_text() in page
    assert (tmp_path / "out/tables/attention.csv").read_text().count("\n") == 1 + 3 * 6
