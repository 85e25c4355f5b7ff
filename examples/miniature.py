"""The study in miniature: which remedy makes a small ALFWorld agent read its task?

A model that sees few games many times learns to know each by its room. Four arms are trained on those games
with equal compute, each from three seeds, and tested in other rooms. The same command again goes on from
where it stopped. It needs the `train` extra. Tune with `--split valid_seen`, never on `valid_unseen`.

    python examples/miniature.py --data official --split valid_unseen --episodes 134
"""

import argparse
import json
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import tokenizers
import torch
import transformers
from matplotlib.figure import Figure

from taskperturb_envs import NoValidPerturbation, diagnose, generate_pairs, report
from taskperturb_envs.analysis import pool_seeds
from taskperturb_envs.extending import check_swap
from taskperturb_envs.training import train
from taskperturb_envs.training.pair_loss import pair_dataset

SWAPS = 4
# Each arm's title, its swapped episodes of each game, and whether it has the regulariser.
ARMS = {
    "plain": ("plain", 0, False),
    "term": ("the regulariser", 0, True),
    "swapped": ("swapped episodes", SWAPS, False),
    "both": ("both", SWAPS, True),
}
TEMPLATE = "{task}\n{messages}"
CONTEXT = 2048
# The tokenizer drops what repeats the task or the action, and every number but that of a place to go to.
FILLER = (
    r"Observation: |-= .* =-\s+|You are in the middle .*? see|\s+Your task is to: .*",
    r"You (arrive at|pick up|put|move|open|close|heat|cool|clean|turn on) [^.\n]*\.",
    r"(On the|In it)[^,\n]*, you see|The \w+ \d+ is| \d+ (from|with|in/on|to) \w+ \d+",
    r" a (\w+) \d+,(?=( and)? a \1 )",
    r"(?<=\w) \d+(?=[,.])| (a|the|and)\b|[,.]",
)


def options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/miniature"))
    parser.add_argument("--model", help="a hub name or a folder (default: a small Llama from scratch)")
    parser.add_argument("--lora", type=int, default=0, help="a LoRA rank, for --model")
    parser.add_argument("--data", default="builtin", help="builtin, official or a folder")
    parser.add_argument(
        "--split", default="test", help="where to test: test is valid_unseen, and valid is for tuning"
    )
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--games", type=int, default=350, help="to train on")
    parser.add_argument("--steps", type=int, default=1500, help="of the plain arm")
    parser.add_argument("--batch-size", type=int, default=16, help="episodes")
    parser.add_argument("--learning-rate", type=float, default=6e-3)
    parser.add_argument("--weight", type=float, default=0.3)
    parser.add_argument("--replacement", choices=("nearest", "swap"), default="nearest")
    parser.add_argument("--episodes", type=int, help="the most games of each test (default: all)")
    parser.add_argument("--step-limit", type=int, default=50, help="of a test episode")
    return parser.parse_args()


def rows_of(path):
    with path.open(encoding="utf-8") as lines:
        yield from map(json.loads, lines)


@dataclass(frozen=True)
class UntrainedSwap:
    """A swap that no arm was trained on. `trained` has the two texts of each that one was."""

    trained: frozenset
    name = "untrained-swap"
    family = "swap"

    def __call__(self, task, world, rng):
        for kind in rng.permutation(["swap.object", "swap.target", "swap.action"]):
            # A task may lack a kind, and a candidate may not be valid.
            with suppress(NoValidPerturbation):
                for new in world.proposals(task, str(kind), rng):
                    with suppress(NoValidPerturbation):
                        check_swap(task, new, world)
                        if frozenset((task.text, new.text)) not in self.trained:
                            return new
        raise NoValidPerturbation("every swap of this task was trained on")


def from_scratch(examples, seed, folder):
    """A Llama of about 100,000 parameters, with a token for each word of the training games."""
    if (folder / "tokenizer_config.json").exists():
        return folder
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token="<unknown>"))
    core.normalizer = tokenizers.normalizers.Sequence(
        [tokenizers.normalizers.Replace(tokenizers.Regex(pattern), "") for pattern in FILLER]
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r"go to|\w+|\n"), "removed", True)
    core.train_from_iterator(
        (f"{text}\n" for row in rows_of(examples) for text in (row["prompt"][-1]["content"], row["action"])),
        tokenizers.trainers.WordLevelTrainer(special_tokens=["<end>", "<unknown>"], show_progress=False),
    )
    config = transformers.LlamaConfig(
        vocab_size=core.get_vocab_size(),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=CONTEXT,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=0,
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        transformers.LlamaForCausalLM(config).save_pretrained(folder)
    special = {"eos_token": "<end>", "unk_token": "<unknown>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained(folder)
    return folder


def tokens_of_an_episode(args, examples, model, regularised):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    rows = pair_dataset(examples, tokenizer, max_length=CONTEXT, replacement=args.replacement)
    return fmean(len(row["ids"]) + regularised * len(row["perturbed_ids"]) for row in rows)


def trained(args, data, arm, seed, folder):
    """An arm takes as many steps as give it the plain arm's tokens, its perturbed prompts included."""
    _, swaps, regularised = ARMS[arm]
    start = reference = args.model or from_scratch(data[SWAPS], seed, args.out / f"start-{seed}")
    if regularised and not args.model:
        # Random weights read no task, so the reference is the same arm without the regulariser.
        twin = "swapped" if swaps else "plain"
        trained(args, data, twin, seed, reference := args.out / f"{twin}-{seed}" / "model")
    plain = tokens_of_an_episode(args, data[0], start, False)
    steps = max(1, round(args.steps * plain / tokens_of_an_episode(args, data[swaps], start, regularised)))
    return train(
        start,
        data[swaps],
        out=folder,
        weight=args.weight * regularised,
        replacement=args.replacement,
        reference=reference,
        lora=args.lora,
        max_length=CONTEXT,
        seed=seed,
        steps=steps,
        batch_size=args.batch_size,
        learning_rate=args.learning_rate,
        attention_every=math.ceil(steps / 8),
        attention_examples=data[0],
        trainer_args={"warmup_steps": 0.05, "weight_decay": 0.1, "adam_beta2": 0.98, "logging_steps": 100},
    )


def measured(args, data, untrained, arm, seed):
    """Train one model, and play it on the games that it was trained on and on others."""
    folder, began = args.out / f"{arm}-{seed}", time.process_time()
    result = {"training": trained(args, data, arm, seed, folder / "model"), "folder": folder}
    games = list(dict.fromkeys(row["task_id"] for row in rows_of(data[0])))
    for name, settings in (
        ("trained", {"tasks": games, "perturbation": untrained}),
        (args.split, {"split": args.split, "perturbation": "none"}),
    ):
        (row,) = diagnose(
            {f"{arm}-{seed}": f"hf:{(folder / 'model').resolve()}"},
            data=args.data,
            episodes=args.episodes or "all",
            env_args={"max_episode_steps": args.step_limit},
            policy_args={"mode": "pick", "method": arm},
            concurrency=16,
            out=folder / name,
            **settings,
        )["rows"]
        if row["errors"]:
            raise SystemExit(f"{row['errors']} pairs failed in {folder / name}: {row['first_error']}")
        original = row["outcomes"]["original"]
        result[name] = {**row, "did_original": original["share"], "did_original_ci": original["ci"]}
    print(f"{folder.name} took {(time.process_time() - began) / 60:.1f} minutes of CPU", flush=True)
    return result


def estimate(row, measure):
    return row[f"{measure}_ci"] and (row[measure], *row[f"{measure}_ci"])


def pooled(rows, measure):
    return estimate(pool_seeds(rows, measure), measure)


def gain(models, baselines, name):
    """In success over the plain arm, as a report of both arms' seeds compares them."""
    out = models[0]["folder"] / f"{name}-against-plain"
    (compared,) = report([m["folder"] / name for m in (*models, *baselines)], out=out)["comparisons"]
    return estimate(compared, "original_success_difference")


def table(results, split):
    def line(title, cell):
        return f"| {title} | {' | '.join(map(cell, results.values()))} |"

    def percent(estimate):
        return "{:.0f} [{:.0f}, {:.0f}]".format(*(100 * x for x in estimate)) if estimate else ""

    def of(name, measure):
        return lambda models: percent(pooled([m[name] for m in models], measure))

    def over_plain(models):
        plain = results.get("plain")
        return percent(plain and models is not plain and gain(models, plain, split))

    def spent(keys, unit):
        return lambda models: f"{fmean(sum(map(m['training'].get, keys)) for m in models) / unit:.1f}"

    lines = [
        f"| | {' | '.join(ARMS[arm][0] for arm in results)} |",
        "|---" * (len(results) + 1) + "|",
        line(f"success on `{split}`, %", of(split, "original_success")),
        line(
            "by seed", lambda models: ", ".join(f"{100 * m[split]['original_success']:.0f}" for m in models)
        ),
        line("its gain over plain", over_plain),
        line("success on trained games, %", of("trained", "original_success")),
        line("there, does the swapped task, %", of("trained", "shown_success")),
        line("there, does the original task instead, %", of("trained", "did_original")),
        line("tokens trained on, millions", spent(("original_tokens", "perturbed_tokens"), 1e6)),
        line("training, minutes of CPU", spent(("cpu_seconds",), 60)),
    ]
    return "\n".join(lines) + "\n"


def figure(results):
    drawing = Figure(figsize=(9, 3), layout="constrained")
    for axes, part in zip(drawing.subplots(1, 3), ("task", "observation", "history"), strict=True):
        for arm, models in results.items():
            moments = list(zip(*(m["training"]["attention"] for m in models), strict=True))
            done = [100 * seeds[0]["step"] / models[0]["training"]["steps"] for seeds in moments]
            points = [pooled([own["parts"][part] for own in seeds], "share") for seeds in moments]
            points = [point or (math.nan,) * 3 for point in points]
            means, lows, highs = ([100 * x for x in column] for column in zip(*points, strict=True))
            axes.plot(done, means, marker="o", markersize=3, label=ARMS[arm][0])
            axes.fill_between(done, lows, highs, alpha=0.12)
        axes.set(title=f"attention on the {part}, %", xlabel="training done, %")
    drawing.legend(
        *drawing.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return drawing


def main():
    args = options()
    transformers.utils.logging.disable_progress_bar()
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "prompt.txt").write_text(TEMPLATE)
    data = {
        swaps: generate_pairs(
            perturbation="swap",
            swapped_episodes=swaps,
            data=args.data,
            episodes=args.games,
            prompt=args.out / "prompt.txt",
            ask=False,
            out=args.out / f"pairs-{swaps}",
        )
        for swaps in (0, SWAPS)
    }
    untrained = UntrainedSwap(
        frozenset(frozenset((r["task"], r["perturbed_task"])) for r in rows_of(data[SWAPS]))
    )
    results = {arm: [measured(args, data, untrained, arm, seed) for seed in args.seeds] for arm in args.arms}
    (args.out / f"{args.split}.md").write_text(text := table(results, args.split))
    figure(results).savefig(args.out / "attention.png", dpi=110)
    print(f"\n{text}\nThe table and figure are in {args.out}.")


if __name__ == "__main__":
    main()
