"""`train` fine-tunes a model on paired data, plainly or with Task-Perturbed NLL."""

from __future__ import annotations

import gc
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import MissingExtra, UsageError, switch, whole_number
from taskperturb_envs.envs.arguments import DataArgument
from taskperturb_envs.envs.task_lists import StepLimitsArgument, TasksArgument
from taskperturb_envs.perturbations.holdout import HoldoutArgument, refuse_across
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.policies.models.prompting.prompts import Prompter
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.results.training_summaries import TrainingSummary
from taskperturb_envs.runs.pairs.command import generate_pairs
from taskperturb_envs.storage.migrations import has_hinge
from taskperturb_envs.storage.run_folder import MANIFEST, SUMMARY, read_manifest
from taskperturb_envs.training.evaluation import WORLD_ARGUMENTS, Evaluation
from taskperturb_envs.training.example_file import ExampleFile
from taskperturb_envs.training.loss import PAPER_WEIGHT
from taskperturb_envs.training.output import PAIRS, TRAIN
from taskperturb_envs.training.recipe import DEFAULT_BATCH_SIZE, NEAREST, Recipe


def train(
    model: str | os.PathLike[str],
    examples: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    weight: float | None = None,
    replacement: str | None = None,
    reference: str | os.PathLike[str] | None = None,
    imitate: bool = False,
    lora: int = 0,
    dtype: str | None = None,
    fsdp: bool = False,
    max_length: int | None = None,
    seed: int = 0,
    steps: int | None = None,
    epochs: float | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    learning_rate: float | None = None,
    keep: Sequence[int] = (),
    trainer_args: Settings | None = None,
    chat_template_kwargs: Mapping[str, object] | None = None,
    evaluate: int | None = None,
    evaluate_split: str = "valid",
    attention_every: int | None = None,
    attention_examples: str | os.PathLike[str] | None = None,
    prompt: str | os.PathLike[str] | None = None,
    ask: bool | None = None,
    env: str | Sequence[str] | None = None,
    perturbation: PerturbationArgument = None,
    swapped_episodes: int | None = None,
    data: DataArgument = None,
    split: str | None = None,
    tasks: TasksArgument = None,
    step_limits: StepLimitsArgument = None,
    holdout: HoldoutArgument = None,
    side: str | None = None,
    episodes: int | str | None = None,
    env_args: Settings | None = None,
    progress: bool = False,
) -> TrainingSummary:
    """Fine-tune a model, and return what `summary.json` holds. `out` is then an `hf:` policy.

    Args:
        model: A hub name or a folder.
        examples: A folder that `generate_pairs` wrote, or a JSON Lines or Parquet file. Without it,
            `generate_pairs` writes them to `out/pairs`, and gets `seed` and the arguments from `prompt` on.
        out: A folder for the run. The same call again finishes a run that is there.
        weight: The weight of Task-Perturbed NLL's floor. The default is 0, which is plain fine-tuning, or
            the paper's 0.3 if `replacement` or `reference` is given. For these three, a run in `out` keeps
            what it began with.
        replacement: "nearest" (the default) gives every example one of the ten nearest training tasks.
            "swap" takes the examples' own checked changes, on decisive steps that have not diverged.
        reference: The hub name or folder of the frozen model that sets the floor, by default `model`.
        imitate: Whether each `perturbed_action` under its `perturbed_prompt` is an example too.
        lora: The rank of a LoRA adapter on every linear layer. 0 trains all the weights.
        dtype: "bfloat16" loads, trains and saves the weights in half the memory of "float32".
        fsdp: Whether to shard the weights, their gradients and the optimiser over a launcher's processes.
        max_length: The most tokens of a prompt with its reply. The default is the model's context.
        seed: Fixes the order of the rows, their replacements, the adapter's first weights, and dropout.
        steps: Optimiser steps, instead of `epochs`.
        epochs: Passes over the examples, by default 1.
        batch_size: Examples at once in each process.
        learning_rate: By default 2e-5, or 2e-4 with `lora`.
        keep: Steps after which the model is also saved, as `out/step-N`. 0 is the start.
        trainer_args: Any other `transformers.TrainingArguments`.
        chat_template_kwargs: Settings of the chat template, such as `enable_thinking`. The saved tokenizer
            keeps them as its defaults.
        evaluate: After training, probe and play the model and each kept step under swaps of so many tasks
            that it was trained on, and of so many unseen ones. The worlds are those of the examples, unless
            `env`, `data`, `env_args` or `step_limits` say otherwise. It can be added to a finished run.
        evaluate_split: The split of the unseen tasks.
        attention_every: Measure attention at the start, after every so many steps, and at the end.
        attention_examples: Examples to draw the measured rows from, in place of those trained on.
        prompt: "step", "react", "chat", "paper", or the path of a template. For a user's own file, it tells
            how that is worded, so that the policy is prompted alike.
        split: The split to generate examples from, by default "train". With `examples`, those from outside
            the train split are left out unless this names their split, or is "all".
    """
    folder = Path(out).expanduser()
    begun = _begun(folder)
    screened = begun.get("screened", True)
    if weight is None:
        weight = begun.get("weight", 0 if replacement is None and reference is None else PAPER_WEIGHT)
    if has_hinge(begun) and (replacement or reference) and (folder / SUMMARY).exists():
        raise UsageError(f"{folder} holds a run with an earlier release's loss. Choose another --out.")
    if reference is None:
        reference = begun.get("notes", {}).get("reference")
    elif (path := Path(reference := os.fspath(reference).removeprefix("hf:")).expanduser()).is_dir():
        reference = str(path.resolve())
    recipe = Recipe(
        weight=weight,
        replacement=(begun.get("replacement") or NEAREST) if replacement is None else replacement,
        reference=reference,
        imitate=imitate,
        lora=lora,
        dtype=dtype,
        fsdp=fsdp,
        max_length=max_length,
        seed=seed,
        steps=steps,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        keep=keep,
        attention_every=attention_every,
        chat_template_kwargs=chat_template_kwargs,
        trainer_args=dict(trainer_args or {}),
        # Examples that are generated here are of the tasks that the user chose.
        split=(split or begun.get("split", "train")) if examples is not None and screened else "all",
        screened=screened,
    )
    if attention_examples is not None and not attention_every:
        raise UsageError("attention_examples needs attention_every. Give that too.")
    watched = None if attention_examples is None else ExampleFile.find(attention_examples)
    wording = _given(prompt=prompt, ask=ask)
    drawing = _given(
        env=env,
        perturbation=perturbation,
        swapped_episodes=swapped_episodes,
        data=data,
        split=split,
        tasks=tasks,
        step_limits=step_limits,
        holdout=holdout,
        side=side,
        episodes=episodes,
        env_args=env_args or None,
    )
    refuse_across({**(env_args or {}), **drawing})
    if evaluate is not None:
        whole_number("evaluate", evaluate, 1)
    unused = [name for name in drawing if name != "split" and not (evaluate and name in WORLD_ARGUMENTS)]
    if examples is not None and unused:
        raise UsageError(f"{unused[0]} is for generating examples. Leave out either it or examples.")
    stored = None if examples is None else _worded(ExampleFile.find(examples), wording)

    evaluation: Evaluation | None = None

    def source() -> ExampleFile:
        nonlocal evaluation
        found = stored or _generated(
            folder, recipe, {**drawing, **wording, "seed": seed, "progress": progress}
        )
        # Only the first of several processes comes here, and so only that one evaluates.
        evaluation = Evaluation.plan(found, recipe, evaluate, evaluate_split, drawing) if evaluate else None
        return found

    try:
        from taskperturb_envs.training.loop import fit, training_in
    except ImportError as error:
        raise MissingExtra.needed_by("Training", "train", error) from error
    with training_in(folder, progress):
        summary = fit(os.fspath(model).removeprefix("hf:"), source, watched, recipe, folder, progress)
        if evaluation:
            # The trainer holds its weights in cycles, and the model is about to be loaded again.
            gc.collect()
            evaluation.add_to(summary, folder, recipe.keep, progress)
    return summary


def _begun(out: Path) -> Mapping[str, Any]:
    """Return the settings of the training run that a folder holds, if it holds one."""
    manifest: Mapping[str, Any] = read_manifest(out) if (out / MANIFEST).exists() else {}
    return manifest if manifest.get("command") == TRAIN else {}


def _generated(out: Path, recipe: Recipe, arguments: Mapping[str, Any]) -> ExampleFile:
    if recipe.screened or not (out / PAIRS).is_dir():
        return ExampleFile.find(generate_pairs(**arguments, out=out / PAIRS))
    # The audit may rewrite the examples on which an unscreened run must go on. So a copy shows
    # whether the arguments are still the same.
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as spare:
        shutil.copytree(out / PAIRS, spare, dirs_exist_ok=True)
        try:
            generate_pairs(**arguments, out=spare)
        except UsageError as error:
            raise UsageError(str(error).replace(spare, str(out / PAIRS))) from None
    return ExampleFile.find(out / PAIRS)


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _worded(source: ExampleFile, wording: Settings) -> ExampleFile:
    if not wording:
        return source
    if source.prompter:
        raise UsageError(f"The manifest beside {source.path} names its prompt. Leave out prompt and ask.")
    ask = switch("ask", wording.get("ask", True))
    return ExampleFile(source.path, Prompter.of(wording.get("prompt", "step"), ask, reasons=False))
