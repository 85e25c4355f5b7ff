"""This module has the command `pairs`, which writes an example of each step of winning episodes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from taskperturb_envs.core.errors import UsageError, as_list, one_of, switch, whole_number
from taskperturb_envs.datasets.card import CARD
from taskperturb_envs.datasets.conversations.finding import LAYOUT_ADVICE
from taskperturb_envs.datasets.export import EXPORTS, export, file_name
from taskperturb_envs.datasets.forms import FORMS, TWO_PROMPT
from taskperturb_envs.datasets.writers import writer
from taskperturb_envs.envs.arguments import DataArgument, join_arguments
from taskperturb_envs.envs.registration import EnvArgument
from taskperturb_envs.envs.task_lists import StepLimitsArgument, TasksArgument
from taskperturb_envs.perturbations.holdout import KEPT, HoldoutArgument, refuse_across
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.policies.models.prompting.layout import LayoutPrompter
from taskperturb_envs.policies.models.prompting.prompts import Prompter
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.results.examples import PromptRecord
from taskperturb_envs.runs.execution.runner import Scale
from taskperturb_envs.runs.kind import RunKind, warn_of_errors
from taskperturb_envs.runs.output import Out, UnderRuns
from taskperturb_envs.runs.pairs.demonstrator import Demonstrator, ReasoningDemonstrator
from taskperturb_envs.runs.pairs.swapped_episodes import swap_counts, tell_duration, with_swapped_episodes
from taskperturb_envs.runs.plan import DEFAULT_PERTURBATIONS, Plan
from taskperturb_envs.runs.replays.recordings import Conversations, source_of, with_every_win
from taskperturb_envs.storage.run_folder import MANIFEST, SUMMARY, RunFolder


def generate_pairs(
    env: EnvArgument | Sequence[EnvArgument] | None = None,
    *,
    perturbation: PerturbationArgument = DEFAULT_PERTURBATIONS,
    swapped_episodes: int | None = None,
    swapped_kind: str = "swap",
    trajectories: str | os.PathLike[str] | None = None,
    holdout: HoldoutArgument = None,
    side: str | None = None,
    data: DataArgument = None,
    split: str | None = None,
    tasks: TasksArgument = None,
    step_limits: StepLimitsArgument = None,
    episodes: int | str | None = None,
    seed: int | None = None,
    env_args: Settings | None = None,
    prompt: str | os.PathLike[str] = "step",
    ask: bool = True,
    max_prompt_chars: int | None = None,
    form: str = TWO_PROMPT,
    format: str = "jsonl",
    out: Out = None,
    workers: int = 1,
    executor: str = "local",
    progress: bool = False,
) -> Path:
    """Write an example for each step of winning episodes, under both tasks, and return the file's path.

    Args:
        swapped_episodes: Also write whole winning episodes of up to so many different swaps of each task.
            The default is 4, or 1 in ScienceWorld, or what a run in `out` began with.
        swapped_kind: "swap" draws those swaps from every kind. "swap.action" changes only verbs, and so gives
            the most episodes of a verb that the tasks lack.
        trajectories: Wins that stand in for the demonstrator's. A file of conversations, or of one step in
            each row, keeps its own wording. A stored diagnosis gives the default worlds, data, episodes,
            seed and environment arguments. Only train tasks are used, unless `split` or `tasks` says.
        holdout: What to keep out of the data, as for `diagnose`, such as "paper" or "task".
        side: The holdout's side: "kept" (the default) or "held".
        split: "train" (the default), "valid", "test", "all", or upstream's own name.
        episodes: The most tasks to draw from each world. The default is "all".
        seed: Fixes the tasks and their perturbations. The default is 0.
        prompt: "step", "react", "chat", "paper", or the path of a template, as for a language model's policy.
        ask: Whether prompts say that the agent may ask.
        max_prompt_chars: Longer prompts lose their oldest steps.
        form: "two-prompt", or TRL's "prompt-completion" or "preference". Those two with "-chat" added hold
            messages in place of text. "sharegpt", "messages" and "alpaca" hold each reply once.
        format: "jsonl", "parquet", or "json" for one list.
        out: The folder; by default one under `runs/`. The same call again finishes what is there, and
            with another `form` or `format` it adds that file without playing again.

    The other arguments are those of `diagnose`. Each perturbation gives its own examples.
    """
    scale, given = Scale(workers, executor, None, progress), None if out is None else Path(out).expanduser()
    stored = RunFolder(given).manifest if given and (given / MANIFEST).exists() else None
    source = source_of(trajectories, for_training=True, resumed=stored)
    one_of("form", form, FORMS)
    writer(format)
    wording: PromptRecord = {
        # A demonstration has no reasoning, so the prompt asks for none.
        "template": Prompter.of(prompt, switch("ask", ask), reasons=False).template,
        "ask": ask,
        "max_prompt_chars": None
        if max_prompt_chars is None
        else whole_number("max_prompt_chars", max_prompt_chars, 1),
    }
    shared = join_arguments(env_args, holdout=holdout, side=side, tasks=tasks, step_limits=step_limits)
    refuse_across(shared)
    if isinstance(source, Conversations):
        if prompt != "step":
            raise UsageError("Conversations keep their own prompts. Leave out the prompt.")
        if shared.get("holdout"):
            shared.setdefault("side", KEPT)
    worlds = source.worlds(env, data, split, shared)
    kind = PAIRS
    if source.layout_fault and swapped_episodes:
        raise UsageError(
            f"Swapped episodes cannot be written as the conversations of {trajectories} are, because "
            f"{source.layout_fault}. {LAYOUT_ADVICE}"
        )
    if source.layout:
        prompter = LayoutPrompter.of_layout(source.layout)
        wording |= {"template": prompter.template, "ask": prompter.ask, "layout": source.layout}
        kind = replace(PAIRS, runner=ReasoningDemonstrator) if prompter.has_thoughts else PAIRS
    worlds = {name: _with_side(arguments) for name, arguments in worlds.items()}
    teacher = "demonstrator" if trajectories is None else "recorded"
    plan, origin = source.add_to(
        Plan.make(worlds, teacher, perturbation, *source.draw(episodes, seed), briefed=True)
    )
    plan = with_every_win(plan)
    swaps = swap_counts(
        plan, 0 if source.layout_fault and swapped_episodes is None else swapped_episodes, stored
    )
    plan = with_swapped_episodes(plan, swaps, swapped_kind)
    counts = {"swapped_episodes": swaps} if source.screened else {}
    narrowed = {} if swapped_kind == "swap" else {"swapped_kind": swapped_kind}
    manifest = PAIRS.manifest(plan, **origin, **counts, **narrowed, prompt=wording)
    folder = given or UnderRuns().choose(manifest)
    if not (folder / MANIFEST).exists() and (taken := [n for n in (CARD, *EXPORTS) if (folder / n).exists()]):
        raise UsageError(f"{folder} already holds {taken[0]}, which would be lost. Choose another --out.")
    if not (folder / SUMMARY).exists():
        tell_duration(plan, swaps, workers)
    with kind.play(plan, manifest, folder, scale) as run:
        summary = export(run, form, format)
    warn_of_errors(summary["rows"], "gave no examples", stacklevel=3)
    return folder / file_name(form, format)


def _with_side(arguments: Settings) -> Settings:
    if not arguments.get("holdout"):
        return arguments
    return {**arguments, "holdout": as_list(arguments["holdout"]), "side": arguments.get("side", KEPT)}


PAIRS = RunKind("pairs", Demonstrator)
