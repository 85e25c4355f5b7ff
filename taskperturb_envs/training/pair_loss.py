"""Use the data, the collator and the loss of `train` in a Transformers trainer of your own."""

from __future__ import annotations

import copy
import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taskperturb_envs.core.errors import MissingExtra, UsageError, at_least
from taskperturb_envs.training.example_file import ExampleFile
from taskperturb_envs.training.loss import DEFAULT_MARGIN, DEFAULT_WEIGHT, task_perturbed_nll
from taskperturb_envs.training.recipe import Recipe

try:
    import datasets
    import torch

    from taskperturb_envs.training.corpus import write_corpus
    from taskperturb_envs.training.saving import explain_full_disk
except ImportError as error:
    raise MissingExtra.needed_by("Training", "train", error) from error

_LEAST_SAVING = 0.2
# Settings that the loss would ignore, each with the values that turn it off.
_IGNORED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("packing", "padding_free", "label_smoothing_factor"), (None, False)),
    "loss_type": (None, "nll"),
}


def pair_dataset(
    examples: str | os.PathLike[str],
    tokenizer: Any,
    *,
    max_length: int,
    rows: str = "undiverged",
    imitate: bool = False,
    split: str = "train",
) -> datasets.Dataset:
    """Return the examples as tokens in memory, checked and shortened. The arguments are those of `train`."""
    recipe = Recipe(rows=rows, imitate=imitate, max_length=max_length, split=split)
    with tempfile.TemporaryDirectory() as folder, explain_full_disk(folder, "TMPDIR names another disk."):
        path = Path(folder, "tokens.arrow")
        write_corpus(ExampleFile.find(examples), recipe, tokenizer, max_length, path)
        return datasets.Dataset.from_file(str(path), in_memory=True)


def collate_pairs(records: Sequence[Mapping[str, Any]], divisible: bool = False) -> dict[str, Any]:
    """Collate records so that both prompts go in one batch.

    If it is `divisible`, its short sequences may get a pass of their own.

    Padding is on the right, where a causal model needs no mask. `targets` has the tokens to score, and -1
    elsewhere: each reply, and each action after a perturbed prompt. `terms` numbers those actions from 1,
    under both prompts. `learned` marks the tokens of the replies' NLL. The first `originals` rows are those
    with an original prompt.
    """
    sequences = [record["ids"] for record in records]
    sequences += filter(None, (record["perturbed_ids"] for record in records))
    ids = np.zeros((len(sequences), max(map(len, sequences))), np.int64)
    targets, terms = np.full_like(ids, -1), np.zeros_like(ids)
    for row, sequence in enumerate(sequences):
        ids[row, : len(sequence)] = sequence
    learned = np.zeros_like(ids[: len(records)], bool)
    extra, paired = len(records), 0
    for row, record in enumerate(records):
        for reply, first, last, end, closing, moved in record["turns"]:
            targets[row, reply:end] = *ids[row, reply : end - 1], closing
            learned[row, reply:end] = True
            if moved:
                paired, there = paired + 1, slice(moved, moved + last - first)
                targets[row, first:last] = targets[extra, there] = ids[extra, there]
                terms[row, first:last] = terms[extra, there] = paired
        extra += bool(record["perturbed_ids"])
    # A sequence's last token is only ever a target.
    original, perturbed = (
        sum(len(s) - 1 for s in side) for side in (sequences[: len(records)], sequences[len(records) :])
    )
    lengths = np.array([len(sequence) for sequence in sequences])
    passes = [(rows, int(lengths[rows].max())) for rows in _group(lengths, divisible)]
    return {
        "passes": passes,
        "ids": torch.from_numpy(ids),
        "targets": torch.from_numpy(targets),
        "terms": torch.from_numpy(terms),
        "learned": torch.from_numpy(learned),
        "originals": len(records),
        "paired": paired,
        "reply_tokens": int((targets[: len(records)] >= 0).sum()),
        "spent": {
            "original_tokens": original,
            "perturbed_tokens": perturbed,
            "padding_tokens": sum(len(rows) * width for rows, width in passes) - int(lengths.sum()),
        },
    }


def _group(lengths: NDArray[Any], divisible: bool) -> list[list[int]]:
    """Group rows into one pass, or into a short and a long pass where that saves enough padding."""
    order = lengths.argsort(kind="stable")
    savings = (lengths.max() - lengths[order]) * np.arange(1, len(order) + 1)
    if not divisible or savings.max() < _LEAST_SAVING * lengths.max() * len(order):
        return [list(range(len(order)))]
    return [rows.tolist() for rows in np.split(order, [savings.argmax() + 1])]


class PairLoss:
    """This mixin gives a trainer `collate_pairs` and Task-Perturbed NLL.

    Use it as in `class Trainer(PairLoss, SFTTrainer)`.

    Args:
        args: The trainer's own. Its `max_length` is not used, as `pair_dataset` has shortened the rows.
        train_dataset: From `pair_dataset`.
        weight: Of the regulariser. 0 is plain fine-tuning.
        margin: The gap in nats that the regulariser asks for. The other arguments are the trainer's.
    """

    model: Any
    args: Any
    accelerator: Any

    def __init__(
        self,
        model: Any,
        args: Any,
        *,
        train_dataset: Any,
        weight: float = DEFAULT_WEIGHT,
        margin: float = DEFAULT_MARGIN,
        **keywords: Any,
    ) -> None:
        self._weight, self._margin = at_least("weight", weight, 0), at_least("margin", margin, 0)
        if "perturbed_ids" not in next(iter(train_dataset), ()):
            raise UsageError("train_dataset has no perturbed_ids. Make it with pair_dataset.")
        ignored = [name for name, off in _IGNORED.items() if getattr(args, name, None) not in off]
        ignored += [name for name in ("eval_dataset", "compute_loss_func") if keywords.get(name) is not None]
        if ignored:
            raise UsageError(f"PairLoss cannot heed {ignored[0]}. Leave it unset.")
        args = copy.copy(args)
        args.remove_unused_columns = False
        if hasattr(args, "dataset_kwargs"):
            args.dataset_kwargs = {"skip_prepare_dataset": True}
        # Several processes allow only one forward pass for each backward pass.
        keywords.setdefault("data_collator", partial(collate_pairs, divisible=args.world_size == 1))
        super().__init__(model=model, args=args, train_dataset=train_dataset, **keywords)  # type: ignore[call-arg]
        # This stops the trainer from dividing by the number of accumulated batches.
        self.model_accepts_loss_kwargs = True

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: Any) -> tuple[list[Any], Any]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)  # type: ignore[misc]
        tokens = torch.tensor(sum(batch["reply_tokens"] for batch in batches), device=device)
        # The processes' gradients are averaged, so each divides by its share of the step's tokens.
        return batches, self.accelerator.reduce(tokens, "sum") / self.args.world_size

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        return self._loss_parts(model, inputs, num_items_in_batch)[0]

    def _loss_parts(self, model: Any, inputs: Any, tokens: Any) -> tuple[torch.Tensor, ...]:
        """Return the loss, each sequence's NLL, and each paired turn's gap."""
        ids, targets, terms, rows = (inputs[key] for key in ("ids", "targets", "terms", "originals"))
        nll = torch.zeros(ids[:, 1:].shape, device=ids.device)
        for group, width in inputs["passes"]:
            nll[group, : width - 1] = self._token_nlls(model, ids[group, :width], targets[group, :width])
        replies, sums = (nll[:rows] * inputs["learned"][:, 1:]).sum(1), nll.new_zeros(inputs["paired"] + 1)
        actions, perturbed = (
            sums.index_add(0, terms[side, 1:].flatten(), nll[side].flatten())[1:]
            for side in (slice(rows), slice(rows, None))
        )
        loss = task_perturbed_nll(
            replies, actions, perturbed, tokens=tokens, weight=self._weight, margin=self._margin
        )
        return loss, replies, perturbed - actions

    def _token_nlls(self, model: Any, ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return the NLL of each target token, and 0 where a token is not scored."""
        where = (targets[:, 1:] >= 0).nonzero(as_tuple=True)
        # Only these places reach the output layer. A hook keeps whatever the model then does to its logits.
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, hidden: (hidden[0][where][None],)):
            logits = model(input_ids=ids[:, :-1], use_cache=False).logits
        if logits.shape[:2] != (1, len(where[0])):
            raise UsageError(
                f"{type(self.model).__name__} bypasses its output layer, so it cannot be trained."
            )
        nlls = torch.nn.functional.cross_entropy(logits[0].float(), targets[:, 1:][where], reduction="none")
        return nlls.new_zeros(ids[:, 1:].shape).index_put(where, nlls)
