"""In the forms of whole conversations each reply stands once, so a trainer that learns them all is right."""

from collections import Counter

import pytest

from taskperturb_envs import generate_pairs
from tests.support import need_module, stored_rows

SETTINGS = {"episodes": 3, "perturbation": "none", "swapped_episodes": 1}


def turns_of(row):
    """Each message's text, and whether it is the model's."""
    if "messages" in row:
        return [(message["content"], message["role"] == "assistant") for message in row["messages"]]
    if "conversations" in row:
        return [(turn["value"], turn["from"] == "gpt") for turn in row["conversations"]]
    pairs = [*row.get("history", ()), (row["instruction"], row["output"])]
    return [turn for prompt, reply in pairs for turn in ((prompt, False), (reply, True))]


@pytest.mark.parametrize("form", ["sharegpt", "messages", "alpaca"])
@pytest.mark.parametrize(("prompt", "most"), [("step", None), ("chat", None), ("chat", 2300)])
def test_each_reply_stands_once_after_the_message_that_it_answered(form, prompt, most, tmp_path):
    settings = {**SETTINGS, "prompt": prompt, "max_prompt_chars": most, "out": tmp_path}
    steps, rows = (
        stored_rows(tmp_path, generate_pairs(form=f, **settings).name) for f in ("two-prompt", form)
    )
    chats = list(map(turns_of, rows))
    answered = [
        (chat[n - 1][0], text) for chat in chats for n, (text, is_reply) in enumerate(chat) if is_reply
    ]
    assert len(answered) == len(steps) > 20
    for (asked, reply), step in zip(answered, steps, strict=True):
        assert reply == step["reply_start"] + step["action"] + step["reply_end"]
        assert asked.endswith(step["prompt"] if prompt == "step" else step["prompt"][-1]["content"])
    if most:
        assert 6 < len(chats) < len(steps)
        assert max(sum(len(text) for text, _ in chat[:-1]) for chat in chats) < most + 50
    else:
        assert len(chats) == (6 if prompt == "chat" else len(steps))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_trl_learns_each_reply_of_the_messages_form_once(tiny_model, tmp_path):
    need_module("trl", "train")
    import datasets
    import transformers
    import trl

    settings = {**SETTINGS, "episodes": 1, "prompt": "chat", "out": tmp_path}
    steps = stored_rows(tmp_path, generate_pairs(**settings).name)
    generate_pairs(form="messages", **settings)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    tokenizer.chat_template = (
        "{% for m in messages %}{% if m.role == 'assistant' %}{% generation %}{{ m.content + eos_token }}"
        "{% endgeneration %}{% else %}{{ m.content + eos_token }}{% endif %}{% endfor %}"
    )
    data = datasets.load_dataset(str(tmp_path), "messages", split="train", cache_dir=str(tmp_path / "cache"))
    options = {"assistant_only_loss": True, "max_length": None, "use_cpu": True, "bf16": False}
    config = trl.SFTConfig(str(tmp_path / "model"), report_to="none", **options)
    trainer = trl.SFTTrainer(str(tiny_model), args=config, train_dataset=data, processing_class=tokenizer)
    labels = trainer.data_collator(list(trainer.train_dataset))["labels"]
    learned = tokenizer.decode(labels[labels != -100]).split(tokenizer.eos_token)[:-1]
    assert Counter(map(str.strip, learned)) == Counter(f"Action: {step['action']}" for step in steps)
