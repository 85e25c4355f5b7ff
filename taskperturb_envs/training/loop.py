"""Run training from start to finish, in one process or in each of several."""

from __future__ import annotations

import dataclasses
import json
import logging
import math
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import numpy as np
import peft
import torch
import transformers

from taskperturb_envs.core.errors import (
    NotFinite,
    TaskPerturbError,
    UsageError,
    at_least,
    one_of,
    switch,
    whole_number,
)
from taskperturb_envs.core.fingerprints import file_sha256
from taskperturb_envs.core.version import FORMAT_VERSION
from taskperturb_envs.files.text import write_json
from taskperturb_envs.policies.models.backend import TrainedPrompting
from taskperturb_envs.policies.models.local.checkpoint import Checkpoint
from taskperturb_envs.policies.models.local.tokens import turn_ending
from taskperturb_envs.reporting.training import read_training_summary, write_training_report
from taskperturb_envs.results.episodes import TrainingManifest
from taskperturb_envs.results.examples import ExampleRow
from taskperturb_envs.results.training_summaries import TrainingSummary
from taskperturb_envs.runs.trained_tasks import TRAINED_TASKS, TrainedTasks
from taskperturb_envs.storage.manifest import check_same_settings
from taskperturb_envs.storage.migrations import has_hinge, with_hinge_of
from taskperturb_envs.storage.run_folder import MANIFEST, SUMMARY, lock_folder, read_manifest
from taskperturb_envs.training import output, scoring
from taskperturb_envs.training.corpus import write_corpus
from taskperturb_envs.training.drift import AttentionDrift, choose_watched_rows, drift_summary
from taskperturb_envs.training.example_file import ExampleFile
from taskperturb_envs.training.pair_loss import refuse_several_gpus, with_reference
from taskperturb_envs.training.recipe import Recipe
from taskperturb_envs.training.saving import explain_full_disk
from taskperturb_envs.training.screening import Screen
from taskperturb_envs.training.trainer import CheckpointSaver, PairTrainer, spent_at, whole_checkpoints

_LOG = logging.getLogger("taskperturb_envs")
_REFERENCE = "reference.json"
_LEAST_REPLY_ROOM = 64
_GO_ON = "Earlier checkpoints are whole, and the same command goes on from the last."


class _Prepared(NamedTuple):
    manifest: TrainingManifest
    counts: dict[str, int]
    prompting: TrainedPrompting | None
    watched: list[ExampleRow]
    tasks: dict[str, TrainedTasks]
    reference: scoring.ReferenceNLLs | None


@contextmanager
def training_in(out: Path, progress: bool) -> Iterator[None]:
    """Explain a full disk, restore the global generators and set progress bars, around `fit` and after."""
    with explain_full_disk(out, _GO_ON), restore_generators(), _show_library_bars(progress):
        yield


def fit(
    model: str,
    examples: Callable[[], ExampleFile],
    watched: ExampleFile | None,
    recipe: Recipe,
    out: Path,
    progress: bool,
) -> TrainingSummary:
    """Train a model into `out`, or resume there, and return the summary.

    Only the first process calls `examples`, once the folder is known to be free.
    """
    with ExitStack() as stack:
        arguments = _arguments(recipe, out, progress)
        start = Checkpoint.find_to_train(model)
        reference = Checkpoint.find(recipe.reference) if recipe.reference else start
        tokenizer, most = start.tokenizer(recipe.chat_template_kwargs), recipe.max_length or start.context()
        if most > start.context():
            raise UsageError(
                f"The model's context is {start.context()} tokens. Set max_length to at most that."
            )

        def prepare() -> _Prepared | None:
            stack.enter_context(lock_folder(out))
            output.check_free(out)
            stored = read_manifest(out) if (out / MANIFEST).exists() else None
            if stored and has_hinge(stored):
                _tell_of_hinge(out)
            source, versions = examples(), (start.version, reference.version)
            manifest = output.training_manifest(model, *versions, source, watched, recipe, arguments)
            if stored:
                check_same_settings(out, stored, with_hinge_of(stored, manifest))
            if (out / SUMMARY).exists():
                if not (out / TRAINED_TASKS).exists():
                    _write_tasks(out, Screen(source, recipe).trained_tasks())
                return None
            stack.callback(_discard, out / output.CORPUS)
            counts = write_corpus(source, recipe, tokenizer, most, out / output.CORPUS)
            if recipe.weight and counts["longest"] > reference.context():
                raise UsageError(
                    f"The reference reads {reference.context()} tokens. Set max_length to at most that."
                )
            rows = choose_watched_rows(watched or source, tokenizer, most) if recipe.attention_every else []
            prompting = _prompting(source, tokenizer, counts["longest_reply"])
            tasks = Screen(source, recipe).trained_tasks()
            return _Prepared(manifest, counts, prompting, rows, tasks, _stored_reference(out))

        if prepared := _from_first_process(arguments, prepare):
            corpus, separation = _corpus(recipe, arguments), None
            if recipe.weight:
                nlls = prepared.reference or _score(reference, tokenizer, corpus, prepared, recipe, arguments)
                separation = scoring.separation(nlls, warn=arguments.process_index == 0)
                corpus = with_reference(corpus, nlls)
            trainer = PairTrainer(
                prepared.prompting,
                weight=recipe.weight,
                model=_trainable(start, recipe),
                args=arguments,
                train_dataset=corpus,
                processing_class=tokenizer,
            )
            _run(trainer, prepared, recipe, separation)
        return read_training_summary(out)


def _tell_of_hinge(out: Path) -> None:
    told = f"{out} was trained with an earlier release's hinge, which Task-Perturbed NLL has replaced."
    if (out / SUMMARY).exists():
        _LOG.warning("%s It stays as it is. For the new loss, choose another --out.", told)
        return
    last = next(reversed(whole_checkpoints(out).values()), None)
    how = f"Go on from it with --model {last} and" if last else "It has no checkpoint, so begin again with"
    raise UsageError(f"{told} It cannot be resumed. {how} another --out.")


def _stored_reference(out: Path) -> scoring.ReferenceNLLs | None:
    """Return the reference's NLLs, if the run has stored them for these very tokens."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        stored = json.loads((out / _REFERENCE).read_bytes())
        if stored["tokens"] == file_sha256(out / output.CORPUS):
            return list(stored["nlls"])
    return None


def _score(
    reference: Checkpoint, tokenizer: Any, corpus: Any, prepared: _Prepared, recipe: Recipe, arguments: Any
) -> scoring.ReferenceNLLs:
    """Score the corpus with the reference, store its NLLs with the run, and let it go."""
    model = scoring.load_reference(reference, tokenizer, getattr(torch, str(recipe.dtype)), arguments.device)
    nlls, out = scoring.score_reference(model, corpus, arguments), Path(arguments.output_dir)
    del model
    scoring.release_memory()
    if arguments.process_index == 0:
        _begin(out, prepared)
        tokens = file_sha256(out / output.CORPUS)
        write_json(out / _REFERENCE, {"format_version": FORMAT_VERSION, "tokens": tokens, "nlls": nlls})
    return nlls


def _begin(out: Path, prepared: _Prepared) -> None:
    if not (out / MANIFEST).exists():
        write_json(out / MANIFEST, prepared.manifest)
    _write_tasks(out, prepared.tasks)


def _prompting(source: ExampleFile, tokenizer: Any, longest_reply: int) -> TrainedPrompting | None:
    if source.prompter is None:
        return None
    room = max(_LEAST_REPLY_ROOM, longest_reply)
    prompter, closing = source.prompter, None
    ending, layout = turn_ending(tokenizer, prompter.frame[1]), getattr(prompter, "layout", None)
    if prompter.multi_turn and (ending != prompter.frame[1] or layout):
        closing = ending + (tokenizer.eos_token or "") or None
    return TrainedPrompting(prompter.template, prompter.ask, room, source.max_prompt_chars, closing, layout)


def _write_tasks(out: Path, tasks: dict[str, TrainedTasks]) -> None:
    if tasks:
        write_json(out / TRAINED_TASKS, tasks)


def _discard(path: Path) -> None:
    # Windows refuses while the file is mapped, and the next run writes over it.
    with suppress(OSError):
        path.unlink()


def _arguments(recipe: Recipe, out: Path, progress: bool) -> Any:
    known = {
        field.name: field.type for field in dataclasses.fields(transformers.TrainingArguments) if field.init
    }
    for key, value in recipe.trainer_args.items():
        # Transformers checks no types, and would take the text "False" for true.
        kind = known[one_of("trainer argument", key, known)]
        if kind is bool or (kind == bool | None and value is not None):
            switch(key, value)
        elif kind is float:
            at_least(key, value, 0)
        elif kind is int:
            whole_number(key, value, -1)
    gpu = torch.cuda.is_available()
    defaults = {
        "disable_tqdm": not progress,
        "dataloader_pin_memory": gpu,
        # Without this, processes that a launcher starts on CPUs would each train alone.
        "use_cpu": not (gpu or torch.backends.mps.is_available()),
    }
    try:
        arguments = transformers.TrainingArguments(str(out), **{**defaults, **recipe.training_arguments()})
    except (ValueError, TypeError, ImportError) as error:
        raise UsageError(f"The trainer refuses its arguments: {error}") from error
    if arguments.fsdp and arguments.world_size == 1:
        raise UsageError(
            "fsdp shards a model over several processes, and this one is alone. Start them with "
            "`accelerate launch -m taskperturb_envs train ...`, or leave fsdp out."
        )
    refuse_several_gpus(arguments)
    if arguments.device.type == "cuda" and arguments.device.index is not None:
        # Otherwise whatever names no device goes to the first GPU, in every process.
        torch.cuda.set_device(arguments.device)
    return arguments


def _from_first_process(arguments: Any, work: Callable[[], Any]) -> Any:
    """Do the work in the first process, and share its result.

    A refusal reaches every process, so that none is left waiting.
    """
    gather, result = scoring.Gathering(arguments), None
    if arguments.process_index == 0:
        try:
            result = work()
        except (TaskPerturbError, OSError) as error:
            result = error
    result = gather(result)[0]
    if isinstance(result, Exception):
        raise result
    return result


def _corpus(recipe: Recipe, arguments: Any) -> Any:
    corpus = datasets.Dataset.from_file(str(Path(arguments.output_dir) / output.CORPUS))
    batches = math.ceil(len(corpus) / (recipe.batch_size * arguments.world_size))
    each_epoch = math.ceil(batches / arguments.gradient_accumulation_steps)
    steps = recipe.steps or math.ceil(each_epoch * arguments.num_train_epochs)
    if recipe.keep and recipe.keep[-1] > steps:
        raise UsageError(f"Cannot keep step {recipe.keep[-1]}, as training ends at step {steps}.")
    return corpus


def _trainable(start: Checkpoint, recipe: Recipe) -> Any:
    model = start.model(getattr(torch, str(recipe.dtype)), merged=True)
    model.requires_grad_(not recipe.lora)
    if recipe.lora:
        transformers.set_seed(recipe.seed)
        model.name_or_path = start.name
        config = peft.LoraConfig(
            task_type="CAUSAL_LM",
            r=recipe.lora,
            lora_alpha=2 * recipe.lora,
            target_modules="all-linear",
            fan_in_fan_out=any(isinstance(layer, transformers.Conv1D) for layer in model.modules()),
        )
        model = peft.get_peft_model(model, config)
    return model


def _run(trainer: PairTrainer, prepared: _Prepared, recipe: Recipe, separation: float | None) -> None:
    out, first = Path(trainer.args.output_dir), trainer.is_world_process_zero()
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.add_callback(CheckpointSaver(trainer, recipe.keep))
    if recipe.attention_every:
        trainer.add_callback(AttentionDrift(prepared.watched, recipe.attention_every))
    if first:
        _begin(out, prepared)
    last = next(reversed(whole_checkpoints(out).values()), None)
    if last:
        trainer.spent = spent_at(last)
    try:
        trainer.train(resume_from_checkpoint=last and str(last))
        trainer.save_policy(out)
    except NotFinite as error:
        # The weights that the failed step began with are suspect too.
        good = [path for step, path in whole_checkpoints(out).items() if step < trainer.state.global_step - 1]
        kept = f"The last good checkpoint is {good[-1]}." if good else "No checkpoint was saved before that."
        raise NotFinite(
            f"{error} {kept} Train into another --out with a lower learning rate, or without fp16."
        ) from None
    if first:
        summary = _summary(trainer, prepared, out)
        if separation is not None:
            summary["reference_log_ratio"] = separation
        write_training_report(out, summary, out, exports=False)
        # It comes last, as the mark of a finished run.
        write_json(out / SUMMARY, summary)
    trainer.accelerator.wait_for_everyone()


def _summary(trainer: PairTrainer, prepared: _Prepared, out: Path) -> Any:
    return {
        "format_version": FORMAT_VERSION,
        "command": prepared.manifest["command"],
        "steps": trainer.state.global_step,
        "epochs": trainer.state.epoch,
        "examples": prepared.counts,
        "prompt": prepared.manifest["prompt"],
        **trainer.spent,
        "log": [entry for entry in trainer.state.log_history if "loss" in entry],
        "attention": drift_summary(out),
    }


@contextmanager
def restore_generators() -> Iterator[None]:
    """Restore the global random generators afterwards, since the trainer seeds them."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    # Reading a GPU's generator would open that GPU in every process, so only those in use are read.
    used = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()  # type: ignore[no-untyped-call]
    try:
        with torch.random.fork_rng(devices=used):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


@contextmanager
def _show_library_bars(shown: bool) -> Iterator[None]:
    """Show or hide the bar that Transformers draws whenever it loads or saves weights."""
    bars = transformers.utils.logging
    hidden = bars.is_progress_bar_enabled() and not shown
    if hidden:
        bars.disable_progress_bar()
    try:
        yield
    finally:
        if hidden:
            bars.enable_progress_bar()
