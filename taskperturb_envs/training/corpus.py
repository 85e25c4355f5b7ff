"""Check and tokenise training examples into a file that training maps into memory."""

from __future__ import annotations

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow
from rapidfuzz.distance import Postfix, Prefix

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.datasets.nearest import NearestTasks, replaced_row, stated_task
from taskperturb_envs.policies.models.local.tokens import Exchange, ExchangeTokens, tokenise
from taskperturb_envs.policies.models.local.truncation import shorten, stored_prompt
from taskperturb_envs.policies.models.prompting.conversation import is_conversation, is_text
from taskperturb_envs.policies.models.prompting.layout import NEUTRAL_THOUGHT
from taskperturb_envs.policies.models.prompting.prompts import restatement
from taskperturb_envs.results.episodes import UncheckedRow
from taskperturb_envs.training.example_file import ExampleFile
from taskperturb_envs.training.packing import SCHEMA, Pack
from taskperturb_envs.training.recipe import NEAREST, SWAP, Recipe
from taskperturb_envs.training.screening import LEAKING, OUTSIDE, Screen, split_of

_LOG = logging.getLogger("taskperturb_envs")
_FRAME = ("reply_start", "reply_end", "perturbed_reply_start", "perturbed_action_start")
_LESSONS_AT_ONCE = 256
_FEW_SEQUENCES = 8
_PROMPTS = ("prompt", "perturbed_prompt")
_FLAGS = ("decisive", "diverged")
_REGENERATE = "Put that right, or generate the file with `taskperturb pairs`."


class _ActionLesson(NamedTuple):
    """A lesson is a reply to learn under the first of `prompts`. Its floor scores it under any second one.

    It is not `learned` if an earlier row has taught the same reply.
    """

    number: int
    row: UncheckedRow
    prompts: Sequence[str]
    action: str
    learned: bool = True

    @property
    def exchanges(self) -> list[Exchange]:
        first = Exchange.of(self.row, self.prompts[0], self.action)
        return [first._replace(prompt=self.row[prompt]) for prompt in self.prompts]


@dataclass
class _Faults:
    """This gathers each fault of a file with its count and first place, so that one try finds them all."""

    source: ExampleFile
    found: dict[tuple[str, str], tuple[int, int, int]] = field(default_factory=dict)

    def add(self, number: int, fault: str, fix: str) -> None:
        count, first, last = self.found.get((fault, fix), (0, number, 0))
        self.found[fault, fix] = (count + (number != last), first, number)

    def check(self, rows: int) -> None:
        if told := [
            f"In {count} of {rows} rows, {fault}. The first is {self.source.unit} {first}. {fix}"
            for (fault, fix), (count, first, _) in self.found.items()
        ]:
            raise DataError("\n  ".join([f"Cannot train on {self.source.path}.", *told]))


def write_corpus(
    source: ExampleFile, recipe: Recipe, tokenizer: Any, most: int, path: Path
) -> dict[str, int]:
    """Write the examples to `path` in sequences of at most `most` tokens, and return their counts."""
    names = ("rows", "repeated", "imitated", "paired", "shortened", "longest", "longest_reply")
    counts, faults = Counter(dict.fromkeys(names, 0)), _Faults(source)
    lessons = _tokenised(_lessons(source, recipe, counts, faults), tokenizer, most, counts, faults)
    packs = _packs(lessons, tokenizer, counts)
    with pyarrow.OSFile(str(path), "wb") as file, pyarrow.ipc.new_stream(file, SCHEMA) as writer:
        while records := [pack.record() for pack in islice(packs, _LESSONS_AT_ONCE)]:
            writer.write_batch(pyarrow.RecordBatch.from_pylist(records, SCHEMA))
    faults.check(counts["rows"])
    if not counts["rows"]:
        raise DataError(f"{source.path} holds no examples. Generate some with `taskperturb pairs`.")
    if stock := counts.pop("stock_thoughts", 0):
        _LOG.warning(
            "%d replies of %s have the same stock thought, by which a model can tell them from your own. "
            "Generate the pairs again in a new folder.",
            stock,
            source.path,
        )
    if recipe.weight and not counts["paired"]:
        lack, fix = (
            ("no decisive and undiverged row", "Generate pairs under swap or corrupt")
            if recipe.replacement == SWAP
            else ("no two tasks of one world", "Give more tasks")
        )
        raise DataError(
            f"{source.path} has {lack} among its {counts['rows']} rows, so the loss would be plain "
            f"fine-tuning. {fix}, or set weight to 0."
        )
    if recipe.imitate and not counts["imitated"]:
        raise DataError(
            f"None of the {counts['rows']} rows of {source.path} has a perturbed_action that is new. "
            "Leave out imitate."
        )
    turns, has_history = counts.pop("turns", 0), counts.pop("later_turns", 0)
    if has_history and turns == counts["sequences"] > _FEW_SEQUENCES:
        _LOG.warning(
            "No prompt of %s begins with the turn before it, so each turn is computed apart, which is slow. "
            "Either the rows are not in order, or the prompt or the chat template rewrites earlier turns.",
            source.path,
        )
    return dict(counts)


def _tokenised(
    lessons: Iterator[_ActionLesson], tokenizer: Any, most: int, counts: Counter[str], faults: _Faults
) -> Iterator[tuple[_ActionLesson, list[ExchangeTokens]]]:
    while batch := list(islice(lessons, _LESSONS_AT_ONCE)):
        tokens = iter(tokenise(tokenizer, [exchange for lesson in batch for exchange in lesson.exchanges]))
        for lesson in batch:
            sides = list(islice(tokens, len(lesson.prompts)))
            if any(len(side.ids) > most for side in sides):
                counts["shortened"] += 1
                sides = _fit_to_context(lesson, tokenizer, most, faults)
            if sides and _learnable(lesson, sides, tokenizer, faults):
                counts["longest"] = max(counts["longest"], *(len(side.ids) for side in sides))
                counts["longest_reply"] = max(counts["longest_reply"], len(sides[0].ids) - sides[0].reply)
                yield lesson, sides


def _packs(
    lessons: Iterator[tuple[_ActionLesson, list[ExchangeTokens]]], tokenizer: Any, counts: Counter[str]
) -> Iterator[Pack]:
    """Pack lessons into sequences.

    A multi-turn row joins the one before it where it can. Imitated actions have a sequence apart.
    """
    unfinished: dict[str, Pack] = {}
    for lesson, sides in lessons:
        restated = _restated_tokens(lesson, tokenizer) if sides[1:] else (0, 0)
        if any(restated):
            counts["restated"] += 1
        if isinstance(prompt := lesson.row[lesson.prompts[0]], str):
            (alone := Pack()).add(sides, lesson.learned, restated)
            yield alone
            continue
        counts["turns"] += 1
        counts["later_turns"] += any(message["role"] == "assistant" for message in prompt)
        if lesson.action in unfinished and not unfinished[lesson.action].leads_to(sides):
            yield unfinished.pop(lesson.action)
        counts["sequences"] += lesson.action not in unfinished
        unfinished.setdefault(lesson.action, Pack()).add(sides, lesson.learned, restated)
    yield from unfinished.values()


def _restated_tokens(lesson: _ActionLesson, tokenizer: Any) -> tuple[int, int]:
    """Return the range of a reply's tokens that restate its task: those that differ without those words."""
    whole = lesson.exchanges[0]
    tasks = [str(lesson.row.get("task") or "")]
    with suppress(DataError):
        tasks.append(stated_task(lesson.row))
    if not (span := restatement(whole.start + whole.action, *tasks)):
        return 0, 0
    # A user's file may have the whole reply as its action.
    first, last = (max(0, edge - len(whole.start)) for edge in span)
    if not (action := whole.action[:first] + whole.action[last:]).strip():
        return 0, 0
    cut = whole._replace(start=whole.start[: span[0]] + whole.start[span[1] :], action=action)
    reply, rest = (side.ids[side.reply :] for side in tokenise(tokenizer, [whole, cut]))
    start = Prefix.similarity(reply, rest)
    return start, len(reply) - Postfix.similarity(reply[start:], rest[start:])


def _lessons(
    source: ExampleFile, recipe: Recipe, counts: Counter[str], faults: _Faults
) -> Iterator[_ActionLesson]:
    taught: set[bytes] = set()
    nearest = NearestTasks(_trained_texts(source, recipe)) if recipe.replacement == NEAREST else None
    if nearest:
        nearest.find_all()

    def is_new(row: UncheckedRow, prompt: str, action: str) -> bool:
        before = len(taught)
        taught.add(_identity(row, prompt, action, cut=source.max_prompt_chars is not None))
        return len(taught) > before or not recipe.screened

    for number, row in _admitted(source, recipe, counts):
        counts["rows"] += 1
        if wrong := list(_wrong_columns(row, recipe)):
            for fault in wrong:
                faults.add(number, fault, _REGENERATE)
            continue
        if row.get("unverified"):
            counts["unverified"] += 1
        learned = is_new(row, "prompt", "action")
        counts["repeated"] += not learned
        counts["stock_thoughts"] += learned and NEUTRAL_THOUGHT in (row.get("reply_start") or "")
        try:
            paired = (
                _with_nearest(row, nearest, recipe.seed) if nearest and learned else _swapped(row, recipe)
            )
        except DataError as error:
            faults.add(number, str(error), _REGENERATE)
            continue
        counts["paired"] += bool(paired)
        if learned or paired:
            yield _ActionLesson(number, paired or row, _PROMPTS[: 1 + bool(paired)], "action", learned)
        imitable = recipe.imitate and row["perturbed_action"] is not None
        if imitable and is_new(row, "perturbed_prompt", "perturbed_action"):
            counts["imitated"] += 1
            yield _ActionLesson(number, row, _PROMPTS[1:], "perturbed_action")


def _admitted(
    source: ExampleFile, recipe: Recipe, counts: Counter[str]
) -> Iterator[tuple[int, UncheckedRow]]:
    screen, splits = Screen(source, recipe), set[str]()
    for number, row in source.rows():
        if fault := screen.fault(row):
            counts[fault] += 1
            splits.update([split_of(row)] * (fault == OUTSIDE))
        else:
            yield number, row
    if leaking := counts[LEAKING]:
        _LOG.warning(
            "%d rows of %s give a validation or test task's goal, and are left out.", leaking, source.path
        )
    if splits:
        told = (
            f"{counts[OUTSIDE]} rows of {source.path} are outside the train split, and are left out. "
            f"To train on them all the same, add --split {splits.pop() if len(splits) == 1 else 'all'}."
        )
        if not counts["rows"]:
            raise DataError(f"All {told}")
        _LOG.warning("%s", told)


def _identity(row: UncheckedRow, prompt: str, action: str, cut: bool) -> bytes:
    """Return a hash that is the same in each perturbation's row of one reply.

    Where prompts were `cut` to a length, each perturbation may have left another part of the history.
    """
    exchange = Exchange.of(row, prompt, action)
    if cut and prompt == "prompt" and "task" in row:
        exchange = exchange._replace(prompt=row["task"])
    origin = [row.get(name) for name in ("env", "task_id", "conversation", "step")]
    return hashlib.blake2b(ascii([origin, exchange]).encode(), digest_size=16).digest()


def _trained_texts(source: ExampleFile, recipe: Recipe) -> Iterator[tuple[str, str]]:
    """Yield the world and the task of each row that is trained on. A faulty row is reported later."""
    screen = Screen(source, recipe)
    for _, row in source.rows():
        if not screen.fault(row) and is_conversation(row.get("prompt")):
            with suppress(DataError):
                yield str(row.get("env")), stated_task(row)


def _with_nearest(row: UncheckedRow, nearest: NearestTasks, seed: int) -> UncheckedRow | None:
    """Return the row with a near task in its perturbed prompt, or None if its world has no other task.

    The turns of a conversation share a draw, so that they can share a sequence.
    """
    task, step = stated_task(row), row.get("step") if isinstance(row["prompt"], str) else None
    rng = derive_rng(seed, task, ascii([row.get("env"), row.get("task_id"), row.get("conversation"), step]))
    other = nearest.draw(str(row.get("env")), task, rng)
    return None if other is None else replaced_row(row, other)


def _swapped(row: UncheckedRow, recipe: Recipe) -> UncheckedRow | None:
    """Return the row if its own perturbed prompt serves for the floor."""
    # A reworded task is the same task, whatever a file says of its steps.
    reworded = "reword" in (row.get("family"), str(row.get("kind")).partition(".")[0])
    if recipe.replacement != SWAP or reworded or row["perturbed_prompt"] in (None, row["prompt"]):
        return None
    return row if row["decisive"] and not row["diverged"] else None


def _wrong_columns(row: UncheckedRow, recipe: Recipe) -> Iterator[str]:
    flags = _FLAGS if recipe.replacement == SWAP else ()
    texts = [
        "prompt",
        "action",
        *(name for name in _FRAME if row.get(name) is not None),
    ]
    nullable = ["perturbed_prompt"] * (recipe.replacement == SWAP or recipe.imitate)
    nullable += ["perturbed_action"] * recipe.imitate
    if recipe.imitate and row.get("perturbed_action") is not None:
        texts, nullable = texts + nullable, []
    for name in (*texts, *nullable, *flags):
        if name not in row:
            yield f"the column {name} is missing"
        elif name in flags:
            if row[name] not in (True, False):
                yield f"{name} is not true or false"
        elif name in nullable and row[name] is None:
            continue
        elif name in _PROMPTS and not is_conversation(row[name]):
            yield f"{name} is not text, or messages with a role and content that end before the reply"
        elif name not in _PROMPTS and not is_text(row[name]):
            yield f"{name} is not text"


def _fit_to_context(
    lesson: _ActionLesson, tokenizer: Any, most: int, faults: _Faults
) -> list[ExchangeTokens]:
    try:
        prompts = [stored_prompt(lesson.row, name) for name in lesson.prompts]
    except DataError as error:
        faults.add(lesson.number, str(error), "A prompt that was edited needs new sections.")
        return []
    marked = all(prompt.sections for prompt in prompts)
    if marked and (fitting := shorten(tokenizer, prompts, lesson.exchanges, most)):
        return fitting[1]
    why = "even with no history" if marked else "and no sections say what may be cut"
    faults.add(
        lesson.number,
        f"prompt and reply are too long, at over {most} tokens {why}",
        "Raise max_length if the model's context allows, or use a shorter prompt.",
    )
    return []


def _learnable(
    lesson: _ActionLesson, sides: Sequence[ExchangeTokens], tokenizer: Any, faults: _Faults
) -> bool:
    ids, reply, first, last = sides[0]
    unknown = tokenizer.unk_token_id
    if first == last or not all(side.reply for side in sides):
        faults.add(lesson.number, f"the prompt or {lesson.action} has no tokens", "Remove those rows.")
    elif unknown != tokenizer.eos_token_id and unknown in ids[reply:]:
        fault = "the reply has a word that the tokenizer lacks, which the model could never write"
        faults.add(lesson.number, fault, "Add the word to the tokenizer, or remove those rows.")
    elif any(side.ids[side.reply :] != ids[reply:] for side in sides):
        fault = "the reply has other tokens after the perturbed prompt than after prompt"
        faults.add(lesson.number, fault, "Give reply_start and reply_end, and end both prompts alike.")
    else:
        return True
    return False
