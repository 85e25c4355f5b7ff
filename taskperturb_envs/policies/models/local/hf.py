"""Run a Hugging Face model in this process, batched across episodes."""

from __future__ import annotations

import gc
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
import transformers

from taskperturb_envs.core.errors import UsageError, one_of, switch
from taskperturb_envs.policies.models.backend import CUT_OFF, Backend, Completion, Likelihoods, Query, Stop
from taskperturb_envs.policies.models.local.attention import measure_attention
from taskperturb_envs.policies.models.local.chat_templates import model_text, reply_opening, template_settings
from taskperturb_envs.policies.models.local.checkpoint import Checkpoint
from taskperturb_envs.policies.models.local.devices import is_cpu, place, tune_for_cpu, wants_gpu
from taskperturb_envs.policies.models.local.prefix_cache import PrefixCache
from taskperturb_envs.policies.models.local.scoring import (
    Race,
    check_scoring,
    read_afresh,
    run_races,
    split_at_seam,
)
from taskperturb_envs.policies.models.local.tokens import Exchange, encode
from taskperturb_envs.policies.models.local.writing import Draft, add_tokens, write_afresh
from taskperturb_envs.policies.models.prompting.prompts import Prompt
from taskperturb_envs.results.episodes import Attention

_LOG = logging.getLogger("taskperturb_envs")
_DTYPES = ("auto", "float32", "bfloat16", "float16")


class HFBackend(Backend):
    concurrency = 8
    threaded = False
    can_score = True
    _cache: PrefixCache | None = None
    _may_cache = True

    def __init__(
        self,
        model: str,
        device: str = "auto",
        dtype: str = "auto",
        chat_template_kwargs: object = None,
        opening_check: bool = True,
    ) -> None:
        one_of("dtype", dtype, _DTYPES)
        self._checkpoint, self._device = Checkpoint.find(model), device
        # It is settled here, so that every worker uses what the manifest records.
        stored = None if is_cpu(device) else self._checkpoint.config().dtype
        auto = str(stored or "float32").removeprefix("torch.")
        self._dtype = auto if dtype == "auto" else dtype
        self._loads_to_check = switch("opening_check", opening_check)
        self.template_settings = template_settings(chat_template_kwargs)
        self.wants_gpu = wants_gpu(device)
        self.settings = {
            "weights": self._checkpoint.version,
            "dtype": self._dtype,
            **({"auto_dtype": auto} if auto != self._dtype else {}),
            **({"chat_template_kwargs": self.template_settings} if self.template_settings else {}),
        }
        self.trained = self._checkpoint.prompting()

    def __getstate__(self) -> dict[str, object]:
        loaded = ("_model", "_cache", "_scorer", "_tokenizer")
        return {key: value for key, value in self.__dict__.items() if key not in loaded}

    def check(self, scoring: bool, max_tokens: int, temperature: float) -> Mapping[str, object]:
        self.fits(Query("Hello."), max_tokens)
        if self._loads_to_check:
            try:
                _ = self._scorer if scoring else self._model
            finally:
                # Its turn may come after other models', or in a worker.
                self.close()
        return {"context": self._context, "chat_template": self._tokenizer.chat_template is not None}

    def close(self) -> None:
        self._cache = None
        self.__dict__.pop("_scorer", None)
        if self.__dict__.pop("_model", None) is not None and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            gc.collect()
            torch.cuda.empty_cache()

    @contextmanager
    def using(self, model: Any) -> Iterator[None]:
        """Play with a model that is being trained. Its cache ends with the block, as its weights change."""
        training, config = model.training, model.generation_config
        model.generation_config = plain_generation(model, self._tokenizer)
        try:
            self._model = model.eval()
            self._open_cache(model)
            yield
        finally:
            self._cache = None
            model.train(training).generation_config = config

    def fits(self, query: Query, reply_tokens: int) -> bool:
        if reply_tokens >= self._context:
            raise UsageError(f"The model's context is {self._context} tokens. Set max_tokens below that.")
        return len(self._encode(self._text(query, direct=True))) + reply_tokens <= self._context

    @torch.inference_mode()
    def generate(
        self, queries: Sequence[Query], max_tokens: int, temperature: float, stops: Sequence[Stop]
    ) -> list[Completion]:
        return [completion for completion, _, _ in self._write(queries, max_tokens, temperature, stops)]

    def _write(
        self, queries: Sequence[Query], max_tokens: int, temperature: float, stops: Sequence[Stop]
    ) -> list[tuple[Completion, list[int], list[int]]]:
        """Generate each reply, and return it with its `prompt_ids` and `completion_ids`."""
        texts = [self._text(query, direct=bool(query.lead)) for query in queries]
        prompts = list(map(self._encode, texts))
        model = self._model
        ends = model.generation_config.eos_token_id or ()
        drafts = [
            Draft(self._tokenizer, ends, text, query.seed, stop)
            for text, query, stop in zip(texts, queries, stops, strict=True)
        ]

        def choose(rows: Sequence[int], logits: torch.Tensor) -> list[int | None]:
            add_tokens(going := [drafts[row] for row in rows], logits, temperature)
            return [
                None if one.complete or len(one.tokens) == max_tokens else one.tokens[-1] for one in going
            ]

        if self._cache and self._cache.holds(prompts):
            self._cache.generate(prompts, choose)
        else:
            write_afresh(model, prompts, drafts, max_tokens, temperature)
        return [
            (
                Completion(one.text, len(ids), len(one.tokens), None if one.complete else CUT_OFF),
                ids,
                one.tokens,
            )
            for ids, one in zip(prompts, drafts, strict=True)
        ]

    @torch.inference_mode()
    def score(
        self,
        queries: Sequence[Query],
        continuations: Sequence[Sequence[str]],
        bonuses: Sequence[Sequence[float]] = (),
    ) -> list[Likelihoods]:
        prompts, races = [], []
        for query, texts, bonus in zip(queries, continuations, bonuses or [()] * len(queries), strict=True):
            prompt, tails = split_at_seam(self._tokenizer, self._text(query, direct=True), texts)
            prompts.append(prompt)
            races.append(Race(tails, bonus, self._model.device))
        if self._cache and self._cache.holds(prompts):
            run_races(self._model, self._cache.read(prompts), races)
        else:
            run_races(self._scorer, read_afresh(self._scorer, prompts), races)
        return [Likelihoods(race.nlls, len(prompt) + 1) for race, prompt in zip(races, prompts, strict=True)]

    def load(self) -> tuple[Any, Any]:
        """Return the model and its tokenizer."""
        return self._model, self._tokenizer

    @torch.inference_mode()
    def attention(self, asked: Sequence[tuple[Prompt, Exchange]]) -> list[Attention]:
        return measure_attention(self._model, self._tokenizer, asked, self._cache)

    def _text(self, query: Query, direct: bool) -> str:
        """Return the text that the model continues.

        A `direct` reply goes straight to its answer, past any reasoning.
        """
        text = model_text(self._tokenizer, query.prompt)
        return text + (reply_opening(self._tokenizer, text, query.lead) if direct else query.lead)

    def _encode(self, text: str) -> list[int]:
        return list(encode(self._tokenizer, [text])["input_ids"][0])

    @cached_property
    def _tokenizer(self) -> Any:
        return self._checkpoint.tokenizer(self.template_settings)

    @cached_property
    def _context(self) -> int:
        return self._checkpoint.context()

    @cached_property
    def _model(self) -> Any:
        placement = place(self._device)
        model = self._checkpoint.model(getattr(torch, self._dtype), False, **placement.loading_arguments())
        model = (model if placement.gpus else model.to(placement.device)).eval()
        model.generation_config = plain_generation(model, self._tokenizer)
        tune_for_cpu(model)
        self._open_cache(model)
        return model

    @torch.no_grad()
    def _open_cache(self, model: Any) -> None:
        """Begin an empty cache, if the model gives the same results with one."""
        try:
            if cache := PrefixCache.of(model) if self._may_cache else None:
                check_scoring(model, self._tokenizer, cache.read, cache.half_precision)
        except UsageError as error:
            _LOG.warning("Every prompt will be computed whole, which is slower. %s", error)
            self._may_cache = False
        else:
            self._cache = cache

    @cached_property
    def _scorer(self) -> Any:
        """Return the model, once its scores from whole prompts are known to be right."""
        model = self._model
        with torch.no_grad():
            check_scoring(model, self._tokenizer, partial(read_afresh, model), model.dtype != torch.float32)
        return model


def plain_generation(model: Any, tokenizer: Any) -> Any:
    """Return a generation config that keeps only the model's end tokens.

    A checkpoint's own penalties and sampling would change results without showing in the manifest.
    """
    eos = model.generation_config.eos_token_id
    ends = sorted({*(eos if isinstance(eos, list) else [eos]), tokenizer.eos_token_id} - {None})
    return transformers.GenerationConfig(
        do_sample=False, use_cache=True, eos_token_id=ends or None, pad_token_id=ends[0] if ends else 0
    )
