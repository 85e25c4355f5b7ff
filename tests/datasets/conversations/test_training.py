import json
import re

import pytest

from taskperturb_envs import diagnose, generate_pairs
from taskperturb_envs.policies.models.prompting.layout import NEUTRAL_THOUGHT
from tests.datasets.conversations.shapes import agenttraj, eto, messages_of, read, tagged, wins, write
from tests.support import need_module

need_module("trl", "train")

from taskperturb_envs.policies.models.local.hf import HFBackend  # noqa: E402
from taskperturb_envs.training import train  # noqa: E402
from taskperturb_envs.training.pair_loss import collate_pairs, pair_dataset  # noqa: E402


def untrained(messages, folder):
    """A chat model with a vocabulary so small that it learns one conversation in seconds."""
    import tokenizers
    import torch
    import transformers

    core = tokenizers.ByteLevelBPETokenizer()
    texts = [message["content"] for message in messages]
    core.train_from_iterator(texts, min_frequency=1, special_tokens=["<end>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core._tokenizer, eos_token="<end>")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role + ':\\n' + m.content }}<end>{% endfor %}"
        "{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}"
    )
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), bos_token_id=None, eos_token_id=0, **sizes)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("replacement", ["nearest", "swap"])
def test_a_users_replies_get_a_floor_without_their_restatement(replacement, played, pairs, tmp_path):
    import transformers

    given = [eto(*win, thought=lambda step, task: f"The task is to {task} Go on.") for win in played]
    rows = pairs(given, perturbation="swap")
    model = untrained([message for row in given for message in messages_of(row)], tmp_path / "start")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    records = pair_dataset(tmp_path / "out", tokenizer, max_length=2048, replacement=replacement)
    floored = [row for row in rows if replacement == "nearest" or (row["decisive"] and not row["diverged"])]
    batch = collate_pairs(list(records))
    assert batch["paired"] == len(floored) > 0
    for number, row in enumerate(floored, 1):
        scored = tokenizer.decode(batch["targets"][batch["terms"] == number])
        assert scored == f"Thought: Go on.\nAction: {row['action']}<end>" * 2
    if replacement == "nearest":
        tasks = [row["task"] for row in rows if not row["step"]]
        for record, task in zip(records, tasks, strict=True):
            original, text = (tokenizer.decode(record[key]) for key in ("ids", "perturbed_ids"))
            assert text in [original.replace(task, other, 1) for other in tasks if other != task]


@pytest.mark.parametrize(("shape", "mode"), [(eto, "generate"), (agenttraj, "pick"), (tagged, "generate")])
def test_a_model_that_learned_a_conversation_wins_it_under_the_same_prompts(
    shape, mode, tmp_path, monkeypatch
):
    task_id, task, steps = min(wins(12), key=lambda win: (win[2][-1][1].startswith("use"), len(win[2])))
    given = shape(task_id, task, steps)
    if mode == "pick":
        given = json.loads(re.sub(r"Step \d+ is next.", NEUTRAL_THOUGHT, json.dumps(given)))
    file = write(tmp_path / "sft.jsonl", [given])
    generate_pairs(
        trajectories=file, tasks=[task_id], perturbation="none", swapped_episodes=0, out=tmp_path / "pairs"
    )
    summary = train(
        untrained(messages_of(given), tmp_path / "start"),
        tmp_path / "pairs",
        out=tmp_path / "model",
        weight=0,
        lora=0,
        steps=150,
        batch_size=1,
        learning_rate=5e-3,
    )
    assert summary["examples"]["sequences"] == 1
    asked, fits = [], HFBackend.fits
    monkeypatch.setattr(
        HFBackend, "fits", lambda self, query, room: asked.append(query.prompt) or fits(self, query, room)
    )
    settings = {"tasks": [task_id], "perturbation": "none", "env_args": {"max_episode_steps": len(steps)}}
    diagnose(f"hf:{tmp_path / 'model'}", policy_args={"mode": mode}, out=tmp_path / "run", **settings)
    (pair,) = read(tmp_path / "run" / "pairs.jsonl")
    assert (
        next(filter(lambda prompt: isinstance(prompt, list), asked))
        == read(tmp_path / "pairs" / "examples.jsonl")[0]["prompt"]
    )
    assert pair["original"]["actions"] == [action for _, action in steps]
    assert asked[-1] == messages_of(given)[:-1]
