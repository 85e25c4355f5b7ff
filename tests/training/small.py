"""A tiny model with a word-level tokenizer, and examples that it can learn in a second."""

import json

from taskperturb_envs.core.views import Briefing
from taskperturb_envs.policies.models.prompting.prompts import Prompter
from taskperturb_envs.policies.policy import Turn

TEMPLATE = "task {task}\n{past_actions}see {observation}\nanswer in <action>"
THINGS = ("apple", "mug", "pen", "book")
WORDS = (*THINGS, "task", "see", "answer", "in", "fetch", "take", "go", "to", "shelf", "room", "it", "1", "2")
PROMPTER = Prompter(TEMPLATE, ask=False)


def save_model(folder, words=WORDS, **settings):
    import tokenizers
    import torch
    import transformers

    vocabulary = {word: i for i, word in enumerate(("<unk>", "<s>", "</s>", "<action>", "</action>", *words))}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r"</?action>|\w+"), "removed", True)
    core.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=len(vocabulary), **{**sizes, "max_position_embeddings": 256, **settings}
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def turn(thing, past=(), text="shelf"):
    seen = {"task": f"fetch {thing}", "text": text, "actions": tuple(f"take {t}" for t in THINGS)}
    return Turn(seen, [(seen, action) for action in past], 0, Briefing("", ""))


def row(thing, other, past=(), decisive=True):
    text = "shelf" if decisive else "room"
    prompt, perturbed = (PROMPTER.fill(turn(t, past, text), len(past)) for t in (thing, other))
    return {
        "env": "toy",
        "task_id": f"{thing}/{other}",
        "step": len(past),
        "kind": "swap.object",
        "prompt": prompt.text,
        "action": f"take {thing}" if decisive else "go to shelf 1",
        "perturbed_prompt": perturbed.text,
        "perturbed_action": f"take {other}" if decisive else None,
        "decisive": decisive,
        "diverged": len(past) > 1,
        "sections": prompt.sections,
        "perturbed_sections": perturbed.sections,
    }


def rows():
    """48, of which 24 are decisive, and 12 of those diverged. Lengths differ, so that batches do."""
    return [
        row(thing, other, ["go to shelf 2"] * past, decisive=past % 2 == 1)
        for thing in THINGS
        for other in THINGS
        if other != thing
        for past in range(4)
    ]


def write(path, examples):
    path.write_text("".join(json.dumps(example) + "\n" for example in examples))
    return path


def write_pairs(folder, examples):
    folder.mkdir(exist_ok=True)
    manifest = {
        "format_version": 1,
        "command": "pairs",
        "seed": 0,
        **{key: [] for key in ("worlds", "policies", "perturbations")},
        **{key: {} for key in ("versions", "notes", "code")},
        "prompt": {"template": TEMPLATE, "ask": False, "max_prompt_chars": 900},
    }
    (folder / "manifest.json").write_text(json.dumps(manifest))
    write(folder / "examples.jsonl", examples)
    return folder
