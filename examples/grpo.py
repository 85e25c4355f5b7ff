"""Train with GRPO, then diagnose the result.

python examples/grpo.py                 # a tiny model learns the example's world, offline
python examples/grpo.py --model HuggingFaceTB/SmolLM2-135M-Instruct --env alfworld --max-episode-steps 30
"""

import argparse
import os
import sys
from pathlib import Path

os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")

import tokenizers
import torch
import transformers
import trl

from taskperturb_envs import diagnose
from taskperturb_envs.training.grpo import GRPOTrainer

sys.path.append(str(Path(__file__).parent))


def tiny_model(folder, actions, words=()):
    """Random weights, and a token for each whole reply, so that chance alone sometimes wins."""
    vocabulary = {word: index for index, word in enumerate(["<end>", "<other>", *words])}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<other>"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, eos_token="<end>")
    tokenizer.add_tokens([f"<action>{action}</action>" for action in actions])
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), bos_token_id=None, eos_token_id=0, **sizes)
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a hub name or a folder (default: a tiny one, made here)")
    parser.add_argument("--env", default="py:custom_world:Belfry")
    parser.add_argument("--max-episode-steps", type=int, default=1)
    parser.add_argument("--steps", type=int, default=20, help="optimiser steps")
    parser.add_argument("--replace-rate", type=float, default=0.3, help="0 is plain GRPO")
    parser.add_argument("--out", default="runs/grpo")
    given = parser.parse_args()

    model, prompting = given.model, {}
    if model is None:
        colours = ["red", "green", "blue", "white", "black"]
        model = tiny_model(Path(given.out, "start"), [f"ring {colour}" for colour in colours], colours)
        prompting = {"prompt": model / "prompt.txt", "ask": False}
        prompting["prompt"].write_text("{task} {observation} <action>")
    settings = {
        "env": given.env,
        "split": "train",
        "env_args": {"max_episode_steps": given.max_episode_steps},
    }
    config = trl.GRPOConfig(
        given.out,
        max_steps=given.steps,
        num_generations=8,
        per_device_train_batch_size=2 if given.model else 40,
        gradient_accumulation_steps=4 if given.model else 1,
        learning_rate=1e-6 if given.model else 1e-2,
        max_completion_length=128 if given.model else 1,
        use_cpu=not torch.cuda.is_available(),
        bf16=torch.cuda.is_available(),
        report_to="none",
    )
    trainer = GRPOTrainer(
        model,
        config,
        perturbation=["none", "swap"],
        replace_rate=given.replace_rate,
        policy_args=prompting,
        concurrency=40,
        **settings,
    )
    trainer.train()
    trainer.save_model()

    (row,) = diagnose(f"hf:{given.out}", perturbation="swap", episodes=20, **settings)["rows"]
    print({key: row[key] for key in ("original_success", "shown_success", "insensitivity")})


if __name__ == "__main__":
    main()
