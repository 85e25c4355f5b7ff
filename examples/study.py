"""The paper's experiment on ALFWorld: which remedy helps a model with task types that it never trained on?

Four methods get the same games and the same number of updates, from each seed. Each run's figures are added
to a CSV file as it ends, and a run that is there already is skipped. The script needs the `train` extra.
Choose the set-up on the default split, and play `--split test`, which is `valid_unseen`, only once.

    python examples/study.py --data official --results runs/pilot.csv --seeds 0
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
    "swapped-unrestricted": ("unrestricted", 0),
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
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--batch-size", type=int, default=2)
parser.add_argument("--learning-rate", type=float, default=3e-4)
parser.add_argument("--split", default="valid", help="valid for a pilot, or test")
parser.add_argument("--episodes", type=int, help="the most games of each side (default: all)")
parser.add_argument("--step-limit", type=int, default=30, help="of a test episode")
parser.add_argument("--curves", type=int, default=4, help="the first seed's checkpoints after step 0")
parser.add_argument("--curve-games", type=int, default=20, help="to probe at each checkpoint")
args = parser.parse_args()

# A run is skipped only if it had the same settings. Each set-up gets its own folder.
settings = " ".join(
    f"{k}={v}" for k, v in vars(args).items() if k not in ("out", "results", "methods", "seeds")
)
out = args.out / hashlib.sha256(settings.encode()).hexdigest()[:8]
out.mkdir(parents=True, exist_ok=True)
results = args.results or args.out / "study.csv"
if not results.exists():
    results.write_text(",".join(COLUMNS) + "\n", encoding="utf-8")
with results.open(encoding="utf-8-sig", newline="") as file:
    done = {(row["method"], int(row["seed"])) for row in csv.DictReader(file) if row["settings"] == settings}

# The games come from the kept side of the paper's split, which has no cooling and no picking of two.
(out / "prompt.txt").write_text("{task}\n{messages}", encoding="utf-8")
common = {
    "perturbation": "swap",
    "data": args.data,
    "prompt": args.prompt or out / "prompt.txt",
    "ask": False,
}
games = out / "pairs-plain"
generate_pairs(**common, holdout="paper", episodes=args.games, swapped_episodes=0, out=games)
generate_pairs(**common, holdout="paper", tasks=games, out=out / "pairs-swapped")
generate_pairs(**common, tasks=games, out=out / "pairs-unrestricted")


def figure(row, key):
    return row[key], *(row[f"{key}_ci"] or (None, None))


def only(rows):
    (row,) = rows
    if row["errors"]:
        raise SystemExit(
            f"{row['errors']} pairs failed, so nothing is recorded. The first: {row['first_error']}"
        )
    return row


def played(name, method, folder):
    """Yield a model's success on each side of the split, where it picks among the valid actions."""
    for side in ("kept", "held"):
        summary = diagnose(
            {name: (f"hf:{folder}", {"method": method, "mode": "pick"})},
            perturbation="none",
            data=args.data,
            split=args.split,
            holdout="paper",
            side=side,
            episodes=args.episodes or "all",
            env_args={"max_episode_steps": args.step_limit},
            out=out / side / name,
        )
        yield args.steps, f"{side}_success", *figure(only(summary["rows"]), "original_success")


def probed(name, method, folder, steps):
    """Yield Hit, its baseline, conditional consistency and the attention on the task, at each checkpoint."""
    for step in steps:
        policy = {f"{name}-{step}": (f"hf:{folder}/step-{step}", {"method": method})}
        draw = {"data": args.data, "split": "train", "holdout": "paper", "tasks": games}
        draw["episodes"] = args.curve_games
        summary = probe(
            policy, perturbation="corrupt", side="kept", samples=5, **draw, out=out / "hit" / f"{name}-{step}"
        )
        for key in ("hit", "hit_baseline"):
            yield step, key, *figure(only(summary["rows"]), key)
        where = out / "consistency" / f"{name}-{step}"
        row = only(
            probe(policy, perturbation="swap", side="across", attention=True, **draw, out=where)["rows"]
        )
        yield step, "conditional_consistency", *figure(row["all_decisive"], "same_action")
        for entry in row.get("attention", ()):
            if (entry["group"], entry["half"]) == ("all", "original"):
                yield step, "attention_on_task", *figure(entry["parts"]["task"], "share")


for seed in args.seeds:
    for method in (method for method in args.methods if (method, seed) not in done):
        name, (data, weight) = f"{method}-{seed}", METHODS[method]
        folder = out / "models" / name
        curved = args.curves and seed == 0
        steps = sorted({args.steps * n // args.curves for n in range(args.curves + 1)}) if curved else []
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
            keep=steps,
        )
        rows = [(args.steps, "training_cpu_seconds", training["cpu_seconds"], None, None)]
        rows += [*played(name, method, folder), *probed(name, method, folder, steps)]
        with results.open("a", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(
                (args.model, method, seed, *r, settings) for r in rows
            )

# The reports pool each method's seeds, give the paired differences between methods, and plot the curves.
for part in ("kept", "held", "hit", "consistency"):
    if runs := sorted(out.glob(f"{part}/*")):
        report(runs, out=out / "reports" / part)
        print(f"{out / 'reports' / part / 'report.html'} has {', '.join(run.name for run in runs)}.")
print(f"Each run's figures are in {results}.")
