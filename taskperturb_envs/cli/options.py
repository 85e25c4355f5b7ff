"""Each argument of the Python calls as a flag. One that is not given keeps the call's own default."""

from __future__ import annotations

import argparse
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.datasets.forms import FORMS
from taskperturb_envs.envs.arguments import DataArgument
from taskperturb_envs.envs.registration import WORLDS
from taskperturb_envs.policies.loading import POLICY_FORMS
from taskperturb_envs.training.recipe import FULL_RATE, LORA_RATE

_ALWAYS_TEXT = ("data", "split", "prompt", "task_key")


class Flag:
    """`name` is needed where it is not the argument's. `read` turns what was given into the argument."""

    def __init__(
        self, help: str, name: str = "", read: Callable[[Any], Any] | None = None, **keywords: Any
    ) -> None:
        self.help, self.name, self.read, self.keywords = help, name, read, keywords

    def option(self, argument: str) -> str:
        return self.name or f"--{argument.replace('_', '-')}"

    @property
    def takes_one(self) -> bool:
        """Its values are gathered all the same, since argparse would keep the last and say nothing."""
        return "action" not in self.keywords and self.name != "runs"

    def value(self, argument: str, given: Any) -> object:
        if self.takes_one:
            if other := [own for own in given if own != given[0]]:
                raise UsageError(
                    f"{self.option(argument)} is given twice, as {given[0]} and {other[0]}. "
                    "This command takes one."
                )
            given = given[0]
        return self.read(given) if self.read else given


def _text_pairs(flag: str, values: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for value in values:
        key, equals, text = value.partition("=")
        if not (key and equals):
            raise UsageError(f"{flag} takes KEY=VALUE, not {value!r}.")
        if key in pairs:
            raise UsageError(f"{flag} sets {key} twice. Give it once.")
        pairs[key] = text
    return pairs


def _json_pairs(flag: str, values: Iterable[str]) -> dict[str, object]:
    """A value that reads as JSON is taken as that, and any other as text."""
    return {
        key: text if key.rpartition(".")[2] in _ALWAYS_TEXT else _value(text)
        for key, text in _text_pairs(flag, values).items()
    }


def _value(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _data(values: list[str]) -> DataArgument:
    names = [value.partition("=")[0] for value in values if "=" in value]
    if len(names) == len(values) and (len(values) > 1 or names[0] in WORLDS):
        return _text_pairs("--data", values)
    if len(values) > 1:
        raise UsageError(
            f"Give one --data PATH, or repeat it as ENV=PATH with ENV one of: {', '.join(WORLDS)}."
        )
    return values[0]


def _pairs(
    name: str, help: str, metavar: str = "KEY=VALUE", read: Callable[..., object] = _json_pairs
) -> Flag:
    return Flag(f"{help}; repeats", name, partial(read, name), action="append", metavar=metavar)


_repeated, _switch = partial(Flag, action="append"), partial(Flag, action="store_true")
_count, _number, _path = (
    partial(Flag, type=int, metavar="N"),
    partial(Flag, type=float),
    partial(Flag, type=Path, metavar="PATH"),
)
FLAGS = {
    "policy": _repeated(f"{', '.join(POLICY_FORMS)}; or NAME= and any of those"),
    "policy_args": _pairs(
        "--policy-arg",
        "a language model's setting, such as prompt=react, or NAME.prompt=react for one policy",
    ),
    "env": _repeated(f"the world: {', '.join(WORLDS)}, py:module:Class, or a Gymnasium id"),
    "data": _repeated("builtin, official or a folder; or ENV=PATH, repeated", read=_data, metavar="PATH"),
    "split": Flag("train, valid, test, all, or upstream's own name (default: test, or train for training)"),
    "tasks": _repeated(
        "a list of the tasks to play, in whichever split: plain, AgentGym's, AgentBench's or ETO's; "
        "or paired data, a trained model's folder or conversations, for the tasks trained on; "
        "or ENV=FILE; repeats",
        metavar="FILE",
    ),
    "step_limits": _repeated(
        "a step limit for each task type: a JSON file such as ETO's max_steps.json, or TYPE=N; repeats",
        metavar="FILE|TYPE=N",
    ),
    "env_args": _pairs("--env-arg", "any gym.make argument"),
    "perturbation": _repeated(
        "none, a family (swap, corrupt, reword), a kind such as swap.object, py:module:object, "
        "or a CSV or JSON Lines file with task_id, family and text"
    ),
    "holdout": _repeated(
        "an out-of-distribution split: instruction, task, environment or domain=WORLD", metavar="LEVEL[=WHAT]"
    ),
    "side": Flag("the holdout's side: kept (what is trained on) or held"),
    "task_key": Flag("the key under which another Gymnasium environment's observation holds its task"),
    "success": Flag("that environment's rule for success", metavar="py:module:function"),
    "task_id": Flag("the task to play (default: drawn by --seed)"),
    "episodes": Flag(
        "the most tasks to draw from each world and split. Unless it is given, all listed tasks are played",
        type=lambda text: int(text) if text.isdecimal() else text,
        metavar="N|all",
    ),
    "seed": _count("fixes every draw (default: 0)"),
    "swapped_episodes": _count(
        "also winning episodes of up to N swaps of each task (default: 4, or 1 in ScienceWorld)"
    ),
    "trajectories": _path(
        "a file of conversations (ShareGPT or messages), or a stored diagnosis (default: a demonstrator)"
    ),
    "attention": _switch("also measure where each hf: policy looks as it acts"),
    "out": _path("the folder to write to"),
    "same_model": _switch("the servers at a policy's different addresses have the same model"),
    "workers": _count("processes that play"),
    "executor": Flag("local, or ray for a running cluster"),
    "concurrency": _count("the most episodes that wait on a policy at once"),
    "runs": _path("a folder that diagnose, probe or train wrote", "runs", nargs="+", metavar="RUN"),
    "weights": _pairs("--weight", "for the overall score", "TASK_TYPE=W"),
    "specialists": _pairs(
        "--specialist", "the policy trained on that type alone", "TASK_TYPE=POLICY", _text_pairs
    ),
    "prompt": Flag("step, react, or a template file: what the examples are worded with"),
    "ask": Flag("prompts do not say that the agent may ask", "--no-ask", action="store_false"),
    "max_prompt_chars": _count("longer prompts lose old steps"),
    "form": Flag(", ".join(FORMS)),
    "format": Flag("jsonl, json or parquet"),
    "model": Flag("a hub name or a folder"),
    "examples": _path("a folder that pairs wrote, or a JSON Lines or Parquet file"),
    "weight": _number("of the second term (default: 0, plain fine-tuning)"),
    "margin": _number("the gap in nats"),
    "rows": Flag("which get the second term: undiverged (default), decisive or all"),
    "imitate": _switch("also learn each perturbed_action under its perturbed_prompt"),
    "lora": _count("train a LoRA adapter instead of all the weights", metavar="RANK"),
    "dtype": Flag("of the weights: float32, or bfloat16 for half the memory"),
    "fsdp": _switch("shard the weights and the optimiser over the launcher's processes"),
    "max_length": _count("tokens in an example (default: the model's context)"),
    "steps": _count("optimiser steps, instead of --epochs"),
    "epochs": _number("passes over the examples (default: 1)"),
    "batch_size": _count("examples at once in each process"),
    "learning_rate": _number(f"default: {FULL_RATE:g}, or {LORA_RATE:g} with --lora", metavar="RATE"),
    "keep": _count("also save OUT/step-STEP", nargs="+", action="extend", metavar="STEP"),
    "trainer_args": _pairs("--trainer-arg", "any of Transformers' TrainingArguments, such as bf16=true"),
    "chat_template_kwargs": _pairs(
        "--chat-template-arg", "a setting of the model's chat template, such as enable_thinking=false"
    ),
    "evaluate": _count("then probe and play the model and its kept steps on N trained and N unseen tasks"),
    "evaluate_split": Flag("where those tasks are from", metavar="SPLIT"),
    "attention_every": _count("measure attention after every N steps"),
    "attention_examples": _path("on these (default: the training examples)"),
    "download": _switch("download the official data of --env"),
    "mirror": Flag("a web folder that holds the same archives", metavar="URL"),
    "skip_checksum": _switch("accept archives that were packed anew, if they are whole"),
    "swaps": Flag("check the swaps of this split of ScienceWorld ahead", metavar="SPLIT"),
}

SPLITS = {"split": _repeated("train, valid, test, all, or upstream's own name (default: test); repeats")}
SPLITS_AND_SEEDS = SPLITS | {
    "seed": _repeated("fixes every draw (default: 0); repeats, to pool seeds", type=int, metavar="N")
}


def add_flags(
    parser: argparse.ArgumentParser,
    call: Callable[..., object],
    preset: Mapping[str, object],
    own: Mapping[str, Flag],
) -> None:
    """A flag for each of the call's arguments. `preset` has the defaults that only the command has."""
    for name, parameter in inspect.signature(call).parameters.items():
        if name == "progress":
            continue
        flag, default = own.get(name) or FLAGS[name], preset.get(name, parameter.default)
        shown = " ".join(default) if isinstance(default, tuple) else default
        told = f" (default: {shown})" if shown and type(shown) in (str, int, float) else ""
        option = flag.option(name)
        named: Any = {"dest": name, "required": default is parameter.empty} if option != name else {}
        keywords: Any = flag.keywords | ({"action": "append"} if flag.takes_one else {})
        parser.add_argument(option, help=flag.help + told, default=argparse.SUPPRESS, **named, **keywords)


def read_flags(given: Mapping[str, object], own: Mapping[str, Flag]) -> dict[str, object]:
    flags = {**FLAGS, **own}
    return {name: flags[name].value(name, value) for name, value in given.items()}
