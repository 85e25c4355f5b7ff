"""Train a LoRA adapter on a real model, and probe the model before and after on tasks that it never saw.

    python benchmarks/train_lora.py OUT [--data ALFWORLD_FOLDER]

It trains on the built-in train split and probes the test split of `--data`. The same command resumes.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from time import process_time

from taskperturb_envs import probe
from taskperturb_envs.measures.probe import GROUPS
from taskperturb_envs.reporting.findings import with_interval
from taskperturb_envs.training import train

TEMPLATE = "Task: {task}\n{past_actions}Now: {observation}\nReply in <action></action>."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", default="builtin")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weight", type=float, default=0.3)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--episodes", type=int, default=16, help="tasks to probe")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    template, trained = arguments.out / "prompt.txt", arguments.out / f"weight-{arguments.weight:g}"
    template.write_text(TEMPLATE)
    summary = train(
        arguments.model,
        out=trained,
        perturbation="swap",
        episodes=100,
        prompt=template,
        ask=False,
        weight=arguments.weight,
        lora=8,
        steps=arguments.steps,
        batch_size=4,
        learning_rate=1e-3,
        trainer_args={"train_sampling_strategy": "group_by_length", "save_steps": 10},
    )
    tokens = summary["original_tokens"] + summary["perturbed_tokens"]
    print(f"Trained on {tokens:,} tokens in {summary['cpu_seconds']:.0f} CPU-seconds.", flush=True)
    # The trained folder brings its own prompt.
    for name, model, settings in (
        (f"after-{trained.name}", trained, {}),
        ("before", arguments.model, {"prompt": template, "ask": False}),
    ):
        (row,) = probe(
            f"hf:{model}",
            policy_args={**settings, "max_tokens": 20},
            perturbation="swap",
            data=arguments.data,
            episodes=arguments.episodes,
            out=arguments.out / name,
        )["rows"]
        print(f"{name}: right on {with_interval(row, 'step_success_rate')}% of steps")
        for group in GROUPS:
            print(f"  {group}: {row[group]['steps']} steps, NLL gap {with_interval(row[group], 'nll_gap')}")
        print(f"  {process_time():.0f} CPU-seconds so far", flush=True)


if __name__ == "__main__":
    main()
