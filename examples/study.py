"""The paper's experiment on ALFWorld: which remedy helps a model with task types that it never trained on?

Four methods get the same games and the same number of updates, from each seed. Each run's figures are added
to a CSV file as it ends, and what is there already is skipped. The script needs the `train` extra.
Choose the set-up on the default split, and play `--split test`, which is `valid_unseen`, only once.

    python examples/study.py --data official --split test --results assets/study.csv

The defaults suit a CPU. For the paper's size, add `--model Qwen/Qwen3-8B --prompt paper --games 2500
--batch-size 16 --steps 5000 --learning-rate 1e-5 --episodes 134 --step-limit 30 --curve-games 300`.
"""

import argparse
import csv
import hashlib
from pathlib import Path

from taskperturb_envs import diagnose, generate_pairs, probe, report
from taskperturb_envs.training import train

# Each method's data, and its weight of Task-Perturbed NLL.
METHODS = {
    "plain": ("plain", 0),
    "task-perturbed": ("plain", 0.3),
    "swapped": ("swapped", 0),
    "swapped-unrestricted": ("verbs", 0),
}
COLUMNS = ("model", "method", "seed", "step", "measure", "value", "low", "high", "settings")

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--out", type=Path, default=Path("runs/study"))
parser.add_argument("--results", type=Path, help="the CSV file (default: study.csv in --out)")
parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--lora", type=int, default=0, help="a LoRA rank, or 0 to train all the weights")
parser.add_argument("--data", default="builtin", help="builtin, official or a folder")
parser.add_argument("--prompt", help="a prompt's name or a template (default: a bare transcript)")
parser.add_argument("--games", type=int, default=100, help="to train on")
parser.add_argument("--steps", type=int, default=75)
parser.add_argument("--batch-size", type=int, default=1, help="whole episodes, under the default prompt")
parser.add_argument("--learning-rate", type=float, default=3e-4)
parser.add_argument("--split", default="valid", help="valid for a pilot, or test")
parser.add_argument("--episodes", type=int, default=24, help="the most games of each side")
parser.add_argument("--step-limit", type=int, default=20, help="of every episode")
parser.add_argument("--curves", nargs="*", choices=METHODS, default=["plain"], help="to probe, with seed 0")
parser.add_argument("--curve-games", type=int, default=12, help="to probe at each checkpoint")
args = parser.parse_args()

# A run is skipped only if it had the same settings. Each set-up gets its own folder.
choices = ("out", "results", "methods", "seeds", "curves")
settings = " ".join(f"{name}={value}" for name, value in vars(args).items() if name not in choices)
out = args.out / hashlib.sha256(settings.encode()).hexdigest()[:8]
out.mkdir(parents=True, exist_ok=True)
results = args.results or args.out / "study.csv"
if not results.exists():
    results.write_text(",".join(COLUMNS) + "\n", encoding="utf-8")
with results.open(encoding="utf-8-sig", newline="") as file:
    stored = [row for row in csv.DictReader(file) if row["settings"] == settings]
done = {(row["method"], int(row["seed"]), row["measure"]) for row in stored}

# The games come from the kept side of the paper's split, which has no cooling and no picking of two.
(out / "prompt.txt").write_text("{task}\n{messages}", encoding="utf-8")
world = {"data": args.data, "env_args": {"max_episode_steps": args.step_limit}}
common = {**world, "perturbation": "swap", "prompt": args.prompt or out / "prompt.txt", "ask": False}
games = out / "pairs-plain"
generate_pairs(**common, holdout="paper", episodes=args.games, swapped_episodes=0, out=games)
generate_pairs(**common, holdout="paper", tasks=games, out=out / "pairs-swapped")
# With no holdout, a swap of the verb can say "cool". No swap gives a task of picking two.
generate_pairs(**common, tasks=games, swapped_kind="swap.action", out=out / "pairs-verbs")
checkpoints = sorted({args.steps * third // 3 for third in range(4)})


def figure(row, key):
    return row[key], *(row[f"{key}_ci"] or (None, None))


def only(summary):
    (row,) = summary["rows"]
    if row["errors"]:
        raise SystemExit(f"{row['errors']} pairs failed. The first: {row['first_error']}")
    return row


def played(name, method, folder, cpu_seconds):
    """Yield a model's success on each side of the split, where it picks among the valid actions."""
    yield args.steps, "training_cpu_seconds", cpu_seconds, None, None
    policy = {name: (f"hf:{folder}", {"method": method, "mode": "pick"})}
    draw = {**world, "split": args.split, "holdout": "paper", "episodes": args.episodes, "concurrency": 24}
    for side in ("kept", "held"):
        row = only(diagnose(policy, perturbation="none", side=side, **draw, out=out / side / name))
        yield args.steps, f"{side}_success", *figure(row, "original_success")
        for part in row["by_task_type"] if side == "held" else ():
            yield args.steps, f"{part['task_type']}_success", *figure(part, "original_success")


def probed(name, method, folder):
    """Yield Hit, its baseline, the attention on the task and conditional consistency, at each checkpoint."""
    draw = {**world, "split": "train", "holdout": "paper", "tasks": games, "episodes": args.curve_games}
    for step in checkpoints:
        label = f"{name}-{step}"
        policy = {label: (f"hf:{folder}/step-{step}", {"method": method, "mode": "pick"})}
        # The paper's corruption leaves only a task's keywords.
        terse = {"perturbation": "reword.terse", "side": "kept", "samples": 5, "attention": True}
        row = only(probe(policy, **terse, **draw, out=out / "hit" / label))
        yield step, "hit", *figure(row, "hit")
        yield step, "hit_baseline", *figure(row, "hit_baseline")
        for entry in row["attention"]:
            if (entry["group"], entry["half"]) == ("all", "original"):
                for part in ("task", "observation"):
                    yield step, f"attention_on_{part}", *figure(entry["parts"][part], "share")
        # A trained task of heating or cleaning now says "cool". About one game in four allows that.
        across = draw | {"perturbation": "swap", "side": "across", "episodes": 3 * args.curve_games}
        row = only(probe(policy, **across, out=out / "consistency" / label))
        yield step, "conditional_consistency", *figure(row["all_decisive"], "same_action")


def record(method, seed, figures):
    rows = [(args.model, method, seed, *row, settings) for row in figures]
    with results.open("a", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


for seed in args.seeds:
    for method in args.methods:
        to_play = (method, seed, "held_success") not in done
        to_probe = seed == 0 and method in args.curves and (method, seed, "hit") not in done
        if not (to_play or to_probe):
            continue
        name, (data, weight) = f"{method}-{seed}", METHODS[method]
        folder = out / "models" / name
        training = train(
            args.model,
            out / f"pairs-{data}",
            out=folder,
            weight=weight,
            lora=args.lora,
            seed=seed,
            steps=args.steps,
            batch_size=args.batch_size,
            learning_rate=args.learning_rate,
            keep=checkpoints if seed == 0 else [],
        )
        if to_play:
            record(method, seed, played(name, method, folder, training["cpu_seconds"]))
        if to_probe:
            record(method, seed, probed(name, method, folder))

# The reports pool each method's seeds, give the paired differences between methods, and plot the curves.
for part in ("kept", "held", "hit", "consistency"):
    if runs := sorted(summary.parent for summary in out.glob(f"{part}/*/summary.json")):
        report(runs, out=out / "reports" / part)
        print(f"{out / 'reports' / part / 'report.html'} has {', '.join(run.name for run in runs)}.")
print(f"Each run's figures are in {results}.")
