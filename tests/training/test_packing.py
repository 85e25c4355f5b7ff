"""Multi-turn rows: an episode is one sequence, with the loss of its turns taken one by one."""

import json
from functools import partial

import pytest

from taskperturb_envs import generate_pairs
from taskperturb_envs.policies.loading import load_policy
from taskperturb_envs.training import train
from tests.support import SMALL_MODEL, need_module
from tests.training import small

need_module("datasets", "train")
import torch  # noqa: E402
import transformers  # noqa: E402

from taskperturb_envs.training.packing import Pack  # noqa: E402
from taskperturb_envs.training.pair_loss import collate_pairs, pair_dataset  # noqa: E402
from taskperturb_envs.training.scoring import reply_nlls  # noqa: E402


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    (folder / "prompt.txt").write_text("Reply with Action: and an action.\n{task}\n{messages}")
    wording = {"prompt": folder / "prompt.txt", "ask": False}
    return generate_pairs(
        perturbation="swap", episodes=3, swapped_episodes=0, **wording, out=folder / "pairs"
    )


def tiny(tokenizer):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        config = transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, **sizes)
        return transformers.LlamaForCausalLM(config)


@pytest.mark.parametrize(
    ("name", "replacement"), [(SMALL_MODEL, "nearest"), ("openai-community/gpt2", "swap")]
)
def test_an_episode_in_one_sequence_has_the_loss_of_its_turns_apart(examples, name, replacement, monkeypatch):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    read = partial(pair_dataset, examples, tokenizer, max_length=2048, replacement=replacement)
    packed = read()
    assert len(packed) == 3
    packed = read(imitate=True)
    monkeypatch.setattr(Pack, "leads_to", lambda self, sides: False)
    apart = read(imitate=True)
    assert sum(packed["length"]) < sum(apart["length"]) / 2

    model = tiny(tokenizer)
    with torch.no_grad():
        together, alone = (
            reply_nlls(model, model.lm_head, collate_pairs(list(rows))) for rows in (packed, apart)
        )
    for first, second in zip(together, alone, strict=True):
        assert first.tolist() == pytest.approx(second.tolist(), rel=1e-5)
    assert (together.perturbed - together.original).abs().max() > 0.01
    if replacement == "nearest":
        assert len(together.original) == len(examples.read_text().splitlines())


def test_a_prompt_that_rewrites_earlier_turns_is_computed_apart_with_a_warning(tmp_path, caplog):
    examples = generate_pairs(
        perturbation="swap", episodes=2, swapped_episodes=0, prompt="chat", out=tmp_path
    )
    rows = pair_dataset(examples, transformers.AutoTokenizer.from_pretrained(SMALL_MODEL), max_length=4096)
    assert len(rows) == len(examples.read_text().splitlines())
    assert "each turn is computed apart" in caplog.text


def test_a_long_conversation_loses_its_oldest_turns_and_never_its_task(examples, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
    row = max(map(json.loads, examples.read_text().splitlines()), key=lambda row: row["step"])
    path = small.write(tmp_path / "last.jsonl", [row | {"decisive": True, "diverged": False}])
    (whole,) = pair_dataset(path, tokenizer, max_length=4096, replacement="swap")
    (cut,) = pair_dataset(path, tokenizer, max_length=whole["length"] - 9, replacement="swap")
    for ids, column in ((cut["ids"], "prompt"), (cut["perturbed_ids"], "perturbed_prompt")):
        kept = [row[column][0], *row[column][3:]]
        assert tokenizer.decode(ids).startswith(tokenizer.apply_chat_template(kept, tokenize=False))


def test_the_policy_scores_the_ending_that_it_was_taught(examples, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
    for part in (tokenizer, tiny(tokenizer)):
        part.save_pretrained(tmp_path / "start")
    summary = train(tmp_path / "start", examples, out=tmp_path / "out", steps=1, attention_every=1)
    assert summary["examples"]["sequences"] == 3 and summary["attention"][0]["parts"]["task"]["share"] > 0
    model = load_policy(f"hf:{tmp_path / 'out'}", {"mode": "pick"}).batch
    assert next(model._fitting(small.turn("mug"))).end == "<|im_end|>"
