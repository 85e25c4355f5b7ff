"""Use the data, the collator and the loss of `train` in a Transformers trainer of your own."""

from __future__ import annotations

import copy
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from taskperturb_envs.core.errors import MissingExtra, UsageError, at_least
from taskperturb_envs.training.example_file import ExampleFile
from taskperturb_envs.training.loss import PAPER_WEIGHT, task_perturbed_nll
from taskperturb_envs.training.recipe import NEAREST, Recipe

try:
    import datasets
    import torch

    from taskperturb_envs.policies.models.local.checkpoint import Checkpoint
    from taskperturb_envs.training import scoring
    from taskperturb_envs.training.corpus import write_corpus
    from taskperturb_envs.training.saving import explain_full_disk
    from taskperturb_envs.training.scoring import collate_pairs
except ImportError as error:
    raise MissingExtra.needed_by("Training", "train", error) from error

__all__ = ["PairLoss", "collate_pairs", "pair_dataset"]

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
    replacement: str = NEAREST,
    imitate: bool = False,
    split: str = "train",
    seed: int = 0,
) -> datasets.Dataset:
    """Return the examples as tokens in memory, checked and shortened. The arguments are those of `train`."""
    recipe = Recipe(replacement=replacement, imitate=imitate, max_length=max_length, split=split, seed=seed)
    with tempfile.TemporaryDirectory() as folder, explain_full_disk(folder, "TMPDIR names another disk."):
        path = Path(folder, "tokens.arrow")
        write_corpus(ExampleFile.find(examples), recipe, tokenizer, max_length, path)
        return datasets.Dataset.from_file(str(path), in_memory=True)


def refuse_several_gpus(args: Any) -> None:
    """Refuse the trainer's `DataParallel`, which would part each reply from its perturbed prompt."""
    if args.n_gpu > 1:
        raise UsageError(
            f"This process sees {args.n_gpu} GPUs. Start a process for each with `accelerate launch`, "
            "or choose one with CUDA_VISIBLE_DEVICES."
        )


class PairLoss:
    """This mixin gives a trainer `collate_pairs` and Task-Perturbed NLL.

    Use it as in `class Trainer(PairLoss, SFTTrainer)`.

    Args:
        args: The trainer's own. Its `max_length` is not used, as `pair_dataset` has shortened the rows.
        train_dataset: From `pair_dataset`.
        weight: Of the floor. 0 is plain fine-tuning.
        reference: The hub name or folder of the reference model, by default `model` as it is now. It scores
            the dataset here, once, and is not kept. The other arguments are the trainer's.
    """

    model: Any
    args: Any
    accelerator: Any
    processing_class: Any
    is_fsdp_enabled: bool
    is_deepspeed_enabled: bool

    def __init__(
        self,
        model: Any,
        args: Any,
        *,
        train_dataset: Any,
        weight: float = PAPER_WEIGHT,
        reference: str | os.PathLike[str] | None = None,
        **keywords: Any,
    ) -> None:
        self._weight, self._floors = at_least("weight", weight, 0), 1.0
        if not isinstance(train_dataset, datasets.Dataset) or "perturbed_ids" not in train_dataset.features:
            raise UsageError("train_dataset is not a Dataset with perturbed_ids. Make it with pair_dataset.")
        ignored = [name for name, off in _IGNORED.items() if getattr(args, name, None) not in off]
        ignored += [name for name in ("eval_dataset", "compute_loss_func") if keywords.get(name) is not None]
        if ignored:
            raise UsageError(f"PairLoss cannot heed {ignored[0]}. Leave it unset.")
        args = copy.copy(args)
        args.remove_unused_columns = False
        if hasattr(args, "dataset_kwargs"):
            args.dataset_kwargs = {"skip_prepare_dataset": True}
        # Several processes allow only one forward pass for each backward pass.
        collator = partial(collate_pairs, divisible=args.world_size == 1, paired=bool(weight))
        keywords.setdefault("data_collator", collator)
        super().__init__(model=model, args=args, train_dataset=train_dataset, **keywords)  # type: ignore[call-arg]
        # Only now, since the trainer counts a model that spans several GPUs as one.
        refuse_several_gpus(self.args)
        # This stops the trainer from dividing by the number of accumulated batches.
        self.model_accepts_loss_kwargs = True
        if weight and "reference" not in train_dataset.features:
            nlls = self._reference_nlls(reference, train_dataset)
            scoring.release_memory()
            scoring.separation(nlls, warn=self.args.process_index == 0)
            self.train_dataset = with_reference(train_dataset, nlls)

    def _reference_nlls(self, name: str | os.PathLike[str] | None, corpus: Any) -> scoring.ReferenceNLLs:
        if name is not None:
            checkpoint = Checkpoint.find(os.fspath(name))
            model = scoring.load_reference(
                checkpoint, self.processing_class, self.model.dtype, self.args.device
            )
        elif self.is_fsdp_enabled or self.is_deepspeed_enabled:
            raise UsageError("A sharded model cannot score alone. Give its name or folder as reference.")
        else:
            model = self.model
        return scoring.score_reference(model, corpus, self.args)

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: Any) -> tuple[list[Any], Any]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)  # type: ignore[misc]
        counts = [sum(batch[name] for batch in batches) for name in ("reply_tokens", "paired")]
        # The processes' gradients are averaged, so each divides by its share of the step's counts.
        totals = self.accelerator.reduce(torch.tensor(counts, device=device), "sum")
        tokens, floors = totals.clamp_min(1) / self.args.world_size
        self._floors = floors.item()
        return batches, tokens

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        return self._loss_parts(model, inputs, num_items_in_batch)[0]

    def _loss_parts(
        self, model: Any, inputs: scoring.PairBatch, tokens: Any
    ) -> tuple[torch.Tensor, scoring.ReplyNLLs]:
        """Return the batch's part of the loss of its optimiser step, and the NLLs that it is made of."""
        nlls = scoring.reply_nlls(model, self.model.get_output_embeddings(), inputs)
        loss = task_perturbed_nll(
            nlls.learned / tokens,
            nlls.original,
            nlls.perturbed,
            reference_original=inputs["reference"][:, 0],
            reference_perturbed=inputs["reference"][:, 1],
            weight=self._weight * inputs["paired"] / self._floors,
        )
        return loss, nlls


def with_reference(corpus: Any, nlls: scoring.ReferenceNLLs) -> Any:
    """Return a corpus with the reference's NLLs as a column."""
    column = datasets.Dataset.from_dict({"reference": nlls})
    return datasets.concatenate_datasets([corpus, column], axis=1)
