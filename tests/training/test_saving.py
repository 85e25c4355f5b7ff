"""Saves that the system cuts short, at a real limit on a file's size."""

# ruff: noqa: E402
import pytest

from tests.support import need_module

need_module("datasets", "train")

import transformers

from taskperturb_envs.cli.main import main
from taskperturb_envs.training import train
from taskperturb_envs.training import trainer as saving
from taskperturb_envs.training.saving import DiskFull, explain_full_disk
from taskperturb_envs.training.trainer import PairTrainer
from tests.training.support import files, limited_files, weights

SETTINGS = {"steps": 6, "keep": [3], "trainer_args": {"save_steps": 2, "save_total_limit": 1}}


@pytest.fixture(scope="module")
def whole(model, pairs, tmp_path_factory):
    train(model, pairs, out=(out := tmp_path_factory.mktemp("whole")), **SETTINGS)
    return out


@pytest.mark.parametrize(
    ("step", "file"),
    [(3, "model.safetensors"), (4, "config.json"), (4, "model.safetensors"), (4, "optimizer.pt")],
)
def test_a_save_that_is_cut_short_keeps_the_last_checkpoint(
    model, pairs, whole, tmp_path, monkeypatch, step, file
):
    account, before = PairTrainer.account, {}

    def filling(trainer):
        account(trainer)
        if trainer.state.global_step == step:
            before.update(files(tmp_path))
            limit((whole / "checkpoint-6" / file).stat().st_size * 9 // 10)

    with monkeypatch.context() as patch, pytest.raises(DiskFull) as caught, limited_files() as limit:
        patch.setattr(PairTrainer, "account", filling)
        train(model, pairs, out=tmp_path, **SETTINGS)
    assert caught.match(f"Cannot save in {tmp_path}: .* Free some disk space.* the same command goes on")
    assert files(tmp_path) == before and "checkpoint-2/spent.json" in before
    assert not (tmp_path / "checkpoint-4").exists() and (tmp_path / "step-3").exists() == (step > 3)
    train(model, pairs, out=tmp_path, **SETTINGS)
    assert weights(tmp_path).equal(weights(whole))
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-6"]


def test_the_last_checkpoint_stays_until_the_very_last_file_of_the_next_is_written(
    model, pairs, tmp_path, monkeypatch
):
    write = saving.write_json

    def filling(path, content):
        if path.parent.name == "checkpoint-4":
            limit(10)
        write(path, content)

    monkeypatch.setattr(saving, "write_json", filling)
    with pytest.raises(DiskFull), limited_files() as limit:
        train(model, pairs, out=tmp_path, **SETTINGS)
    assert list(saving.whole_checkpoints(tmp_path)) == [2]


@pytest.mark.parametrize("size", [1000, 50_000], ids=["the tokens", "the trained model"])
def test_the_command_says_that_the_disk_is_full(model, pairs, tmp_path, capsys, size):
    flags = ["--model", model, "--examples", pairs, "--out", tmp_path, "--trainer-arg=save_strategy=no"]
    with limited_files() as limit:
        limit(size)
        status = main(["train", *map(str, flags)])
    assert status == 2 and f"error: Cannot save in {tmp_path}: File too large." in capsys.readouterr().err
    assert set(files(tmp_path)) <= {"manifest.json", "trained_tasks.json"}


def test_another_fault_is_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(OSError) as caught, explain_full_disk(tmp_path, ""):
        transformers.AutoConfig.from_pretrained(tmp_path / "absent")
    assert not isinstance(caught.value, DiskFull)
