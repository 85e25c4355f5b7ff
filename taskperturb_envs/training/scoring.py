"""Batch tokenised examples, and find each reply's NLL under a model in training or under its reference."""

from __future__ import annotations

import gc
import logging
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import patch_environment, send_to_device
from numpy.typing import NDArray
from tqdm import tqdm
from typing_extensions import TypedDict

from taskperturb_envs.core.errors import NotFinite, UsageError
from taskperturb_envs.policies.models.local.checkpoint import Checkpoint
from taskperturb_envs.training.loss import log_ratios
from taskperturb_envs.training.packing import PackedTurn

_LOG = logging.getLogger("taskperturb_envs")
_LEAST_SAVING = 0.2
_LEAST_SEPARATION = 0.1
_PATIENCE = timedelta(days=20)

ReferenceNLLs = list[list[float]]
"""For each sequence, the reference's two NLLs of its first reply that has a floor, of its second, and on."""


class PairBatch(TypedDict):
    """This is a batch from `collate_pairs`. Each of its `passes` has some rows, and their greatest length."""

    passes: list[tuple[list[int], int]]
    ids: torch.Tensor
    targets: torch.Tensor
    terms: torch.Tensor
    learned: torch.Tensor
    reference: torch.Tensor
    originals: int
    paired: int
    reply_tokens: int
    spent: dict[str, int]


class ReplyNLLs(NamedTuple):
    """These are a batch's summed NLL of all `learned` tokens, and the two of each example with a floor."""

    learned: torch.Tensor
    original: torch.Tensor
    perturbed: torch.Tensor


def collate_pairs(
    records: Sequence[Mapping[str, Any]], divisible: bool = False, paired: bool = True
) -> PairBatch:
    """Collate records so that both prompts go in one batch, or the original alone if it is not `paired`.

    If it is `divisible`, its short sequences may get a pass of their own.

    Padding is on the right, where a causal model needs no mask. `targets` has each reply's tokens, and -1
    elsewhere. `learned` marks those of the plain loss. `terms` numbers from 1 the replies that have a floor,
    under both prompts, and is 0 on a restatement. `reference` has their two NLLs, if the records do. The
    first `originals` rows are those with an original prompt.
    """
    sequences = [record["ids"] for record in records]
    sequences += filter(None, (record["perturbed_ids"] for record in records if paired))
    ids = np.zeros((len(sequences), max(map(len, sequences))), np.int64)
    targets, terms = np.full_like(ids, -1), np.zeros_like(ids)
    for row, sequence in enumerate(sequences):
        ids[row, : len(sequence)] = sequence
    learned = np.zeros_like(ids[: len(records)], bool)
    extra, examples = len(records), 0
    for row, record in enumerate(records):
        for turn in map(PackedTurn._make, record["turns"]):
            reply = slice(turn.reply, turn.end)
            targets[row, reply] = *ids[row, reply][:-1], turn.closing
            learned[row, reply] = turn.learned
            if paired and turn.perturbed_reply:
                examples += 1
                terms[row, reply] = examples
                terms[row, reply][turn.restated_start : turn.restated_end] = 0
                there = slice(turn.perturbed_reply, turn.perturbed_reply + turn.end - turn.reply)
                terms[extra, there] = terms[row, reply]
                targets[extra, there] = np.where(terms[row, reply], targets[row, reply], -1)
        extra += bool(record["perturbed_ids"])
    # A sequence's last token is only ever a target.
    original, perturbed = (
        sum(len(s) - 1 for s in side) for side in (sequences[: len(records)], sequences[len(records) :])
    )
    lengths = np.array([len(sequence) for sequence in sequences])
    passes = [(rows, int(lengths[rows].max())) for rows in _group(lengths, divisible)]
    reference = [nll for record in records if paired for nll in record.get("reference", ())]
    return {
        "passes": passes,
        "ids": torch.from_numpy(ids),
        "targets": torch.from_numpy(targets),
        "terms": torch.from_numpy(terms),
        "learned": torch.from_numpy(learned),
        "reference": torch.tensor(reference, dtype=torch.float32).view(-1, 2),
        "originals": len(records),
        "paired": examples,
        "reply_tokens": int(learned.sum()),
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


def reply_nlls(model: Any, head: Any, batch: PairBatch) -> ReplyNLLs:
    """Score a batch from `collate_pairs` in float32. `head` is the model's output layer."""
    ids, targets, terms, rows = batch["ids"], batch["targets"], batch["terms"], batch["originals"]
    nll = torch.zeros(ids[:, 1:].shape, dtype=torch.float32, device=ids.device)
    for group, width in batch["passes"]:
        nll[group, : width - 1] = _token_nlls(model, head, ids[group, :width], targets[group, :width])
    sums = nll.new_zeros(batch["paired"] + 1)
    original, perturbed = (
        sums.index_add(0, terms[side, 1:].flatten(), nll[side].flatten())[1:]
        for side in (slice(rows), slice(rows, None))
    )
    return ReplyNLLs((nll[:rows] * batch["learned"][:, 1:]).sum(), original, perturbed)


def _token_nlls(model: Any, head: Any, ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the NLL of each target token, and 0 where a token is not scored."""
    where = (targets[:, 1:] >= 0).nonzero(as_tuple=True)
    # Only these places reach the output layer. A hook keeps whatever the model then does to its logits.
    with head.register_forward_pre_hook(lambda _, hidden: (hidden[0][where][None],)):
        logits = model(input_ids=ids[:, :-1], use_cache=False).logits
    if logits.shape[:2] != (1, len(where[0])):
        raise UsageError("This model bypasses its output layer, so it cannot be trained.")
    nlls = torch.nn.functional.cross_entropy(logits[0].float(), targets[:, 1:][where], reduction="none")
    return nlls.new_zeros(ids[:, 1:].shape).index_put(where, nlls)


def load_reference(checkpoint: Checkpoint, tokenizer: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """Load a reference model whole on this process's device. `tokenizer` wrote the tokens that it scores."""
    if tokenizer is not None and checkpoint.tokenizer().get_vocab() != tokenizer.get_vocab():
        raise UsageError(
            f"The reference {checkpoint.name} has other tokens than the model. Choose one of the same family."
        )
    # A launcher that shards may have told Transformers to read weights in the first process alone.
    with patch_environment(fsdp_cpu_ram_efficient_loading="false"):
        return checkpoint.model(dtype, merged=True).to(device)


def score_reference(model: Any, corpus: Any, args: Any) -> ReferenceNLLs:
    """Score a corpus once with a reference model, of which each process takes a share."""
    gather = Gathering(args)
    lengths = {n: record["length"] for n, record in enumerate(corpus) if record["perturbed_ids"]}
    share = sorted(lengths, key=lengths.__getitem__, reverse=True)[args.process_index :: args.world_size]
    size, training, found = args.per_device_train_batch_size, model.training, {}
    half, quiet = torch.float16 if args.fp16 else torch.bfloat16, args.disable_tqdm or args.process_index > 0
    model.eval()
    # In the precision of training, so that a model is level with itself.
    with torch.no_grad(), torch.autocast(args.device.type, half, enabled=bool(args.bf16 or args.fp16)):
        for first in tqdm(range(0, len(share), size), "Scoring with the reference", disable=quiet):
            records = {number: corpus[number] for number in share[first : first + size]}
            batch = send_to_device(collate_pairs(list(records.values()), divisible=True), model.device)
            nlls = reply_nlls(model, model.get_output_embeddings(), batch)
            pairs = iter(torch.stack([nlls.original, nlls.perturbed], 1).tolist())
            for number, record in records.items():
                floored = (turn for turn in map(PackedTurn._make, record["turns"]) if turn.perturbed_reply)
                found[number] = [nll for _ in floored for nll in next(pairs)]
    model.train(training)
    found = {number: nlls for part in gather(found) for number, nlls in part.items()}
    if not all(np.isfinite(nlls).all() for nlls in found.values()):
        raise NotFinite("The reference gave a likelihood that is not finite. Try float32, without fp16.")
    return [found.get(number, []) for number in range(len(corpus))]


def release_memory() -> None:
    """Give back the memory of a reference model that nothing refers to any more."""
    gc.collect()
    torch.cuda.empty_cache()


def separation(nlls: ReferenceNLLs, warn: bool) -> float:
    """Return the reference's mean log ratio. With `warn`, say so if the floor will ask for little."""
    mean = log_ratios(*torch.tensor([nll for pairs in nlls for nll in pairs]).view(-1, 2).T).mean().item()
    if warn and mean < _LEAST_SEPARATION:
        _LOG.warning(
            "The reference hardly separates the two tasks: its mean log ratio is %.3f, below %g. The floor "
            "asks for no more, so training will be close to plain fine-tuning. Give as the reference a "
            "model that follows its task, such as an early fine-tuned checkpoint.",
            mean,
            _LEAST_SEPARATION,
        )
    return mean


class Gathering:
    """Calling a gathering gives every process the value of each, however long the slowest takes.

    The trainer's own connection gives up after 30 minutes, so all processes open this one before the work.
    """

    def __init__(self, args: Any) -> None:
        self._processes = args.world_size
        if self._processes > 1:
            self._group = torch.distributed.new_group(backend="gloo", timeout=_PATIENCE)

    def __call__(self, value: Any) -> list[Any]:
        values = [value] * self._processes
        if self._processes > 1:
            torch.distributed.all_gather_object(values, value, group=self._group)
        return values
