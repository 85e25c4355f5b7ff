"""This module makes a flag of each argument of a Python call, from the call's signature and docstring."""

from __future__ import annotations

import argparse
import inspect
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.envs.arguments import DataArgument
from taskperturb_envs.envs.registration import WORLDS

Function = Callable[..., object]
_ALWAYS_TEXT = ("data", "split", "prompt", "task_key")
_RENAMED = {"runs": "runs", "ask": "--no-ask", "chat_template_kwargs": "--chat-template-arg"}
_ARGUMENT = re.compile(r"^    (\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


class Flag:
    """A flag stands for one argument. If it is not given, the argument keeps the call's own default."""

    def __init__(self, argument: str, annotation: object) -> None:
        self.argument, self._members = argument, _members(annotation)
        self._types = {get_origin(member) or member for member in self._members}
        self._is_mapping = self._types == {Mapping}
        self._repeats = not self._types.isdisjoint({Sequence, Iterable, Mapping})
        singular = argument.removesuffix("s") if self._is_mapping else argument
        self.option = _RENAMED.get(argument, f"--{singular.replace('_', '-')}")

    def add_to(self, parser: argparse.ArgumentParser, help: str, default: object) -> None:
        shown = " ".join(default) if isinstance(default, tuple) else default
        if self.option == "--no-ask":
            help = f"Turn this off: {help[:1].lower()}{help[1:]}"
        help += " Repeats." * self._repeats
        help += f" (default: {shown})" if shown and type(shown) in (str, int, float) else ""
        keywords: Any = {"help": help.replace("%", "%%"), "default": argparse.SUPPRESS}
        if self.option == self.argument:
            keywords |= {"nargs": "+", "metavar": "RUN"}
        else:
            keywords |= {"dest": self.argument, "required": default is inspect.Parameter.empty}
            keywords |= self._parsing()
        parser.add_argument(self.option, **keywords)

    def _parsing(self) -> Mapping[str, object]:
        if bool in self._types:
            return {"action": "store_false" if self.option.startswith("--no-") else "store_true"}
        if self._members == [Sequence[int]]:
            return {"action": "extend", "nargs": "+", "type": int, "metavar": "N"}
        # A single value is gathered too, since argparse would keep the last and say nothing.
        parsing: dict[str, object] = {"action": "append"}
        if int in self._types:
            parsing |= {"type": _count_or_word if str in self._types else int, "metavar": "N"}
        elif float in self._types:
            parsing["type"] = float
        elif self._is_mapping:
            parsing["metavar"] = "KEY=VALUE"
        elif self._types == {str, os.PathLike} and self.argument not in ("model", "prompt"):
            parsing["metavar"] = "PATH"
        return parsing

    def value(self, given: Any) -> object:
        """Return the argument that the flag's gathered values stand for."""
        if self._is_mapping:
            pairs = _text_pairs(self.option, given)
            if self._members == [Mapping[str, str]]:
                return pairs
            return {key: _json_or_text(key, text) for key, text in pairs.items()}
        if self.argument == "data":
            return _data(given)
        # A call that takes one world refuses several in its own words.
        if self._repeats or bool in self._types or self.argument == "env":
            return given
        if others := [value for value in given if value != given[0]]:
            raise UsageError(
                f"{self.option} is given twice, as {given[0]} and {others[0]}. This command takes one."
            )
        return given[0]


def flags_of(call: Function) -> dict[str, Flag]:
    """Return a flag for each argument of the call, by the argument's name."""
    hints = get_type_hints(call)
    return {name: Flag(name, hint) for name, hint in hints.items() if name not in ("return", "progress")}


def add_flags(
    parser: argparse.ArgumentParser,
    calls: Sequence[Function],
    preset: Mapping[str, object],
    only: Sequence[str] = (),
) -> None:
    """Add the first call's flags, or `only` some of them.

    Each takes its help from the first of the `calls` that documents it. `preset` has the defaults that only
    the command has.
    """
    flags, parameters = flags_of(calls[0]), inspect.signature(calls[0]).parameters
    helps: dict[str, str] = {}
    for call in reversed(calls):
        for name, text in _ARGUMENT.findall(inspect.getdoc(call) or ""):
            helps[name] = " ".join(text.split()).replace("As for `diagnose`.", helps.get(name, ""))
    for name in only or flags:
        help = re.sub(
            "`([^`]+)`",
            lambda code: flags[code[1]].option if code[1] in flags else code[1],
            helps.get(name, ""),
        )
        help = help.replace("generate_pairs", "taskperturb pairs").replace("same call", "same command")
        flags[name].add_to(parser, help, preset.get(name, parameters[name].default))


def _members(annotation: object) -> list[object]:
    """Return the types that an annotation allows, other than None."""
    is_union = get_origin(annotation) in (Union, UnionType)
    return [each for each in (get_args(annotation) if is_union else [annotation]) if each is not NoneType]


def _count_or_word(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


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


def _json_or_text(key: str, text: str) -> object:
    try:
        return text if key.rpartition(".")[2] in _ALWAYS_TEXT else json.loads(text)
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
