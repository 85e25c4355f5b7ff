"""Replace the task in some rows of a verl batch, as Task-Perturbed NLL does in reinforcement learning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from taskperturb_envs.compat.verl_agent.envs import Envs
from taskperturb_envs.core.errors import UsageError, share, whole_number
from taskperturb_envs.core.seeding import derive_rng, in_random_order
from taskperturb_envs.datasets.nearest import NearestTasks
from taskperturb_envs.datasets.replaced_samples import replace_share, requoted

_NEEDED = ("prompts", "responses", "input_ids", "attention_mask", "position_ids", "advantages")
_STALE = ("old_log_probs", "ref_log_prob")


def replace_tasks(
    batch: Any, tokenizer: Any, tasks: object, *, seed: int, rate: float = 0.3
) -> dict[str, float]:
    """Put a similar training task in the prompts of some rows with a negative advantage, and return metrics.

    The batch is changed in place. Rows keep their replies and advantages. If any row changes,
    `old_log_probs` and `ref_log_prob` are removed, since they must be computed again.

    Args:
        batch: A `DataProto` that has its advantages.
        tokenizer: The one that made its tokens.
        tasks: The training manager, which is the trainer's `self.envs`. With environments that these
            builders did not make, give the text of every training task.
        seed: It decides the draws, so give another on each step.
        rate: The share of the rows with a negative advantage that get another task.
    """
    rate, rng = share("rate", rate), derive_rng(whole_number("seed", seed, 0), "replace")
    tensors = _checked_tensors(batch)
    shown, near = _read_tasks(tasks)
    shown = sorted(shown, key=lambda task: (-len(task), task))
    written = _written(tensors)
    negative = ((tensors["advantages"] * written).sum(-1) < 0).nonzero().flatten().tolist()
    unfound, unfit = [], []

    def replace(row: int) -> bool:
        turns = _turns(tensors, row, written[row].tolist(), tokenizer)
        # The longest comes first, since one task can be the start of another.
        if not (task := next((task for task in shown if task and task in turns[0].text), None)):
            unfound.append(row)
            return False
        for replacement in in_random_order(choices := near(task), rng):
            if _rewrite(
                tensors, row, [turn.with_task(task, replacement, tokenizer) for turn in turns], tokenizer
            ):
                return True
        unfit.extend([row] * bool(choices))
        return False

    done = replace_share(negative, rate, rng, replace)
    if negative and len(unfound) == len(negative) and "" not in shown:
        raise UsageError(
            "No prompt with a negative advantage states one of these tasks. Give the tasks and the tokenizer "
            "that this batch was played with."
        )
    if done:
        for key in _STALE:
            tensors.pop(key, None)
        batch.meta_info["global_token_num"] = tensors["attention_mask"].sum(-1).tolist()
    counts = {"negative": len(negative), "replaced": done, "no_task": len(unfound), "too_long": len(unfit)}
    return {f"taskperturb/{name}_rows": count for name, count in counts.items()}


class _Segment(NamedTuple):
    """This is one turn of a row: its `ids`, and the column of the batch that each takes its values from.

    `text` is empty for the model's own turns, which never change.
    """

    ids: list[int]
    columns: list[int]
    text: str

    def with_task(self, task: str, replacement: str, tokenizer: Any) -> _Segment:
        if (text := requoted(self.text, task, replacement)) == self.text:
            return self
        ids = tokenizer.encode(text, add_special_tokens=False)
        # An episode's reward is on its last token, so that column stays last and is never repeated.
        return _Segment(ids, self.columns[:1] * (len(ids) - 1) + self.columns[-1:], text)


def _turns(tensors: Any, row: int, written: Sequence[bool], tokenizer: Any) -> list[_Segment]:
    """Return a row's prompt, and then each of its replies and the observations between them."""
    ids, width = tensors["input_ids"][row].tolist(), tensors["prompts"].shape[1]
    filled = tensors["attention_mask"][row].nonzero().flatten().tolist()
    turns = []
    for is_reply, group in groupby(
        filled, lambda column: None if column < width else written[column - width]
    ):
        columns = list(group)
        tokens = [ids[column] for column in columns]
        text = "" if is_reply else tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        turns.append(_Segment(tokens, columns, text))
    return turns


def _rewrite(tensors: Any, row: int, turns: Sequence[_Segment], tokenizer: Any) -> bool:
    """Lay a row out anew, with its prompt padded on the left, and return whether it fits."""
    width, length = tensors["prompts"].shape[1], tensors["input_ids"].shape[1]
    ids = [token for turn in turns for token in turn.ids]
    first = width - len(turns[0].ids)
    if first < 0 or (end := first + len(ids)) > length:
        return False
    old = tensors["input_ids"][row]
    columns = old.new_zeros(length)
    columns[first:end] = old.new_tensor([column for turn in turns for column in turn.columns])
    mask = old.new_zeros(length)
    mask[first:end] = 1
    tokens = old.new_full((length,), tokenizer.pad_token_id)
    tokens[first:end] = old.new_tensor(ids)
    positions = (old.new_tensor(range(length)) - first).clamp(min=0)
    values = {"input_ids": tokens, "prompts": tokens[:width], "responses": tokens[width:]}
    values |= {"attention_mask": mask, "position_ids": positions}
    for key, tensor in tensors.items():
        if key not in values and tensor.shape[1:] in ((length,), (length - width,)):
            start = length - tensor.shape[1]
            moved = tensor[row][(columns[start:] - start).clamp(min=0)]
            values[key] = moved.masked_fill(mask[start:] == 0, 0)
    # Two keys can hold one tensor, so nothing is written until all is read.
    for key, value in values.items():
        tensors[key][row] = value
    return True


def _written(tensors: Any) -> Any:
    """Return which tokens of each response the model wrote. The rest are padding or observations."""
    key = next(key for key in ("loss_mask", "response_mask", "attention_mask") if key in tensors)
    return tensors[key][:, -tensors["responses"].shape[1] :].bool()


def _checked_tensors(batch: Any) -> Any:
    if (tensors := getattr(batch, "batch", None)) is None:
        raise UsageError(f"replace_tasks takes verl's DataProto, not {batch!r:.80}.")
    if missing := [key for key in _NEEDED if key not in tensors]:
        raise UsageError(f"The batch has no {missing[0]!r}. Call replace_tasks after compute_advantage.")
    if tensors["position_ids"].dim() != 2:
        raise UsageError("These position ids are of a model that reads images. Only text models are offered.")
    return tensors


def _read_tasks(tasks: object) -> tuple[list[str], Callable[[str], list[str]]]:
    """Return the tasks that a prompt may state, and a function that gives the replacements of one."""
    if isinstance(envs := getattr(tasks, "envs", tasks), Envs):
        if not envs.is_train:
            raise UsageError("These are validation tasks, which must not be trained on. Give self.envs.")
        shown = envs.shown_lately()
        return list(shown), lambda task: envs.replacement_tasks().near(*shown[task])
    texts = list(tasks) if isinstance(tasks, Sequence) and not isinstance(tasks, str) else []
    if not all(isinstance(text, str) and text.strip() for text in texts) or len(set(texts)) < 2:
        raise UsageError(
            "tasks must be a manager whose `envs` one of these builders has made, or a list of the texts of "
            f"two or more training tasks, not {tasks!r:.80}."
        )
    return list(set(texts)), partial(NearestTasks(("", text) for text in texts).of, "")
