"""Run a Hugging Face model in this process, batched across episodes."""

from __future__ import annotations

import gc
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
import transformers

from taskperturb_envs.core.errors import NotFinite, UsageError, one_of, switch
from taskperturb_envs.policies.models.backend import CUT_OFF, Backend, Completion, Likelihoods, Query, Stop
from taskperturb_envs.policies.models.local.attention import measure_attention
from taskperturb_envs.policies.models.local.chat_templates import model_text, reply_opening, template_settings
from taskperturb_envs.policies.models.local.checkpoint import Checkpoint
from taskperturb_envs.policies.models.local.devices import place, wants_gpu
from taskperturb_envs.policies.models.local.scoring import Race, check_scoring, pad, run_races, split_at_seam
from taskperturb_envs.policies.models.local.tokens import Exchange, encode
from taskperturb_envs.policies.models.parsing.reasoning import open_block
from taskperturb_envs.policies.models.prompting.prompts import Prompt
from taskperturb_envs.results.episodes import Attention

_DTYPES = ("auto", "float32", "bfloat16", "float16")


class HFBackend(Backend):
    concurrency = 8
    threaded = False
    can_score = True

    def __init__(
        self,
        model: str,
        device: str = "auto",
        dtype: str = "auto",
        chat_template_kwargs: object = None,
        opening_check: bool = True,
    ) -> None:
        self._dtype, self._device = one_of("dtype", dtype, _DTYPES), device
        self._checkpoint = Checkpoint.find(model)
        self._loads_to_check = switch("opening_check", opening_check)
        self.template_settings = template_settings(chat_template_kwargs)
        self.wants_gpu = wants_gpu(device)
        self.settings = {
            "weights": self._checkpoint.version,
            "dtype": dtype,
            **({"chat_template_kwargs": self.template_settings} if self.template_settings else {}),
        }
        self.trained = self._checkpoint.prompting()

    def __getstate__(self) -> dict[str, object]:
        loaded = ("_model", "_scorer", "_tokenizer")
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
        self.__dict__.pop("_scorer", None)
        if self.__dict__.pop("_model", None) is not None and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            gc.collect()
            torch.cuda.empty_cache()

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
        ids, mask = pad(prompts, self._model.device, left=True)
        watch = _Watch(self._tokenizer, texts, stops, self._ends)
        noise = [_Noise(temperature, [query.seed for query in queries])] if temperature else []
        self._model.generate(
            input_ids=ids,
            attention_mask=mask,
            max_new_tokens=max_tokens,
            logits_processor=[_check_finite, *noise],
            stopping_criteria=[watch],
        )
        return [
            (Completion(watch.text(row), len(prompt), len(reply), None if done else CUT_OFF), prompt, reply)
            for row, (prompt, reply, done) in enumerate(zip(prompts, watch.replies, watch.done, strict=True))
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
        run_races(self._scorer, prompts, races)
        return [Likelihoods(race.nlls, len(prompt) + 1) for race, prompt in zip(races, prompts, strict=True)]

    def load(self) -> tuple[Any, Any]:
        """Return the model and its tokenizer."""
        return self._model, self._tokenizer

    def attention(self, asked: Sequence[tuple[Prompt, Exchange]]) -> list[Attention]:
        return measure_attention(self._model, self._tokenizer, asked)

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

    @property
    def _ends(self) -> list[int]:
        return list(self._model.generation_config.eos_token_id or ())

    @cached_property
    def _model(self) -> Any:
        placement = place(self._device)
        dtype = "float32" if self._dtype == "auto" and placement.device.type == "cpu" else self._dtype
        model = self._checkpoint.model(
            dtype if dtype == "auto" else getattr(torch, dtype), False, **placement.loading_arguments()
        )
        model = (model if placement.gpus else model.to(placement.device)).eval()
        model.generation_config = plain_generation(model, self._tokenizer)
        return model

    @cached_property
    def _scorer(self) -> Any:
        """Return the model, once its scores are known to be right."""
        with torch.no_grad():
            check_scoring(self._model, self._tokenizer)
        return self._model


def plain_generation(model: Any, tokenizer: Any) -> Any:
    """Return a generation config that keeps only the model's end tokens.

    A checkpoint's own penalties and sampling would change results without showing in the manifest.
    """
    eos = model.generation_config.eos_token_id
    ends = sorted({*(eos if isinstance(eos, list) else [eos]), tokenizer.eos_token_id} - {None})
    return transformers.GenerationConfig(
        do_sample=False, use_cache=True, eos_token_id=ends or None, pad_token_id=ends[0] if ends else 0
    )


def _check_finite(input_ids: Any, scores: Any) -> Any:
    """Raise on logits that are not finite, since NaN would be taken for the likeliest token."""
    if not scores.amax(-1).isfinite().all():
        raise NotFinite("The model gave a likelihood that is not finite. Try dtype=float32.")
    return scores


class _Noise:
    """This logits processor adds Gumbel noise.

    The greatest logit plus Gumbel noise is a sample, and this way each row has a generator of its own.
    """

    def __init__(self, temperature: float, seeds: Sequence[int]) -> None:
        self._temperature = temperature
        self._generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        draws = torch.stack(
            [torch.empty(scores.shape[1]).exponential_(generator=g) for g in self._generators]
        )
        return scores - self._temperature * draws.clamp_min(1e-20).log().to(scores.device)


class _Watch:
    """This stopping criterion collects each row's reply, and ends it once it is complete."""

    def __init__(
        self, tokenizer: Any, texts: Sequence[str], stops: Sequence[Stop], ends: Sequence[int]
    ) -> None:
        self._tokenizer, self._stops, self._ends = tokenizer, stops, ends
        self._openings = list(map(open_block, texts))
        self.replies: list[list[int]] = [[] for _ in texts]
        self.done = [False] * len(texts)

    def text(self, row: int) -> str:
        # Reasoning marks can be special tokens, so only the ending is dropped.
        tokens = [token for token in self.replies[row] if token not in self._ends]
        return self._openings[row] + str(self._tokenizer.decode(tokens))

    def __call__(self, input_ids: Any, scores: Any, **keywords: Any) -> Any:
        for row, token in enumerate(input_ids[:, -1].tolist()):
            if not self.done[row]:
                self.replies[row].append(token)
                self.done[row] = token in self._ends or self._stops[row](self.text(row))
        return torch.tensor(self.done, device=input_ids.device)
