"""Use a model behind any OpenAI-compatible server."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from taskperturb_envs.core.errors import Unplayable, UsageError, at_least, whole_number
from taskperturb_envs.core.secrets import HIDDEN, hide_secrets, remember_secret
from taskperturb_envs.policies.models.backend import (
    CUT_OFF,
    FILTERED,
    Backend,
    Completion,
    Likelihoods,
    Query,
    Stop,
    TooLong,
)
from taskperturb_envs.policies.models.local.chat_templates import template_settings
from taskperturb_envs.policies.models.parsing.reasoning import without_reasoning
from taskperturb_envs.policies.models.parsing.tool_calls import CALL_END, call_text
from taskperturb_envs.policies.models.prompting.conversation import Conversation, as_messages
from taskperturb_envs.policies.models.prompting.prompts import TOOL
from taskperturb_envs.policies.models.servers.context import ContextWatch
from taskperturb_envs.policies.models.servers.server import KEY_VARIABLE, Server, ServerError, is_filtered
from taskperturb_envs.policies.models.servers.server_scoring import ServerScorer
from taskperturb_envs.results.episodes import Settings

_GREETING = Query("Reply with the word hello.")
_NO_SUCH_MODEL = "taskperturb-no-such-model"
_LIMITS, _FEW_TOKENS = ("max_tokens", "max_completion_tokens"), 16
_ACTION_TOOL = {
    "type": "function",
    "function": {
        "name": TOOL,
        "description": "Take one action, and end your turn.",
        "parameters": {
            "type": "object",
            "properties": {"action": {"type": "string", "description": "The action's exact words."}},
            "required": ["action"],
        },
    },
}
_SECRET_FIELD = re.compile(
    r"api[_-]?key|(?:access|auth|api|bearer|hf)[_-]?token$|secret|password|authorization|^(?:key|token)$",
    re.I,
)
_LOWER_LIMIT = "Lower max_tokens: the server's context must hold it and the prompt together."
_RAISE_CONTEXT = (
    "The server drops the start of even an episode's first prompt, and the task with it. "
    "Start it with a longer context, as in OLLAMA_CONTEXT_LENGTH=16384."
)
_REFUSED_FIELDS = {
    "Use 'max_completion_tokens'|'temperature' does not support": (
        'For a reasoning model, set temperature=1 and extra_body={"max_completion_tokens": 8192}.'
    ),
    r"(?:[Uu]nknown|[Uu]nrecognized|[Uu]nsupported)[^.]{0,40}\bseed\b": (
        'Drop that field with extra_body={"seed": null}.'
    ),
    r"max_\w*tokens\b[^.]{0,40}(?:too large|less than|at most|<=|exceed|greater)": _LOWER_LIMIT,
    "temperature.? is deprecated": 'Drop that field with extra_body={"temperature": null}.',
    "tools with reasoning_effort": 'Add "reasoning_effort": "none" to extra_body, or choose another prompt.',
    "not support tools|tool-call-parser|--jinja": "Turn on the server's tool calls, or change prompt.",
    "DeploymentNotFound": "On Azure, the model's name is that of your deployment.",
}


class OpenAIBackend(Backend):
    concurrency = 64
    threaded = True
    wants_gpu = False
    can_score = False

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key_env: str | None = KEY_VARIABLE,
        timeout: float = 300,
        retries: int = 6,
        extra_body: Settings | None = None,
        chat_template_kwargs: object = None,
        offers_tool: bool = False,
    ) -> None:
        self._server = Server(
            base_url, api_key_env, at_least("timeout", timeout, 0.01), whole_number("retries", retries, 0)
        )
        self._model, self._key_variable, self._extra = model, api_key_env, _as_json_object(extra_body)
        if template := template_settings(chat_template_kwargs):
            template = template_settings(self._extra.get("chat_template_kwargs")) | template
            self._extra["chat_template_kwargs"] = template
        self._scorer = ServerScorer(self._server, model, self._extra.get("chat_template_kwargs"))
        self.settings = {"extra_body": _without_secrets(self._extra)}
        self._tools, self._context = [_ACTION_TOOL] if offers_tool else None, ContextWatch()

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        # A worker must know the keys too, as a server may repeat them.
        _without_secrets(self._extra)

    def check(self, scoring: bool, max_tokens: int, temperature: float) -> Mapping[str, object]:
        try:
            greeted = self._chat(self._body(_GREETING, max_tokens, temperature), patient=False)
        except TooLong as error:
            raise UsageError(f"{error} {_LOWER_LIMIT}") from None
        except ServerError as error:
            raise UsageError(hide_secrets(f"{error} {self._advice(error)}")) from None
        url, self._context.flat = hide_secrets(self._server.url), greeted.prompt_tokens
        if (served := self._served()) and not self._is_among(served) and self._ignores_names(temperature):
            raise UsageError(
                f"{url} answers to any model name, and does not serve {self._model!r}. "
                f"It serves: {', '.join(served)}."
            )
        return {"url": url, **(self._try_scoring() if scoring else {})}

    def explain_refusal(self, query: Query, max_tokens: int, temperature: float) -> None:
        try:
            self._whole_chat(query.prompt, _brief(self._body(query, max_tokens, temperature)))
        except TooLong:
            if self._context.cuts:
                raise Unplayable(_RAISE_CONTEXT) from None
            return
        raise UsageError(f"The server has room for the first prompt, but not for its reply. {_LOWER_LIMIT}")

    def fits(self, query: Query, reply_tokens: int) -> bool:
        return self._context.may_fit(query.prompt)

    def generate(
        self, queries: Sequence[Query], max_tokens: int, temperature: float, stops: Sequence[Stop]
    ) -> list[Completion]:
        # A server would also stop inside the reasoning, so it is told of no stop.
        return [
            self._whole_chat(query.prompt, self._body(query, max_tokens, temperature)) for query in queries
        ]

    def score(
        self, queries: Sequence[Query], continuations: Sequence[Sequence[str]], bonuses: object = ()
    ) -> list[Likelihoods]:
        return [
            Likelihoods([self._scorer.score(query, text) for text in texts], 0)
            for query, texts in zip(queries, continuations, strict=True)
        ]

    def close(self) -> None:
        self._server.close()

    def _try_scoring(self) -> dict[str, str]:
        if self._tools:
            return {
                "cannot_score": "A tool call cannot be scored, so there is no NLL gap. Use another prompt."
            }
        try:
            self._scorer.score(_GREETING, "hello", patient=False)
        except (ServerError, TooLong) as error:
            return {
                "cannot_score": f"This server cannot score prompts, so there is no NLL gap. {error} "
                "Use one whose /completions takes echo and logprobs, such as vLLM, or an hf: policy."
            }
        self.can_score = True
        if self._scorer.use_chat_template(_GREETING, "hello"):
            return {}
        return {
            "warning": "This server's /tokenize does not apply the chat template, so the NLL is of raw text. "
            "Do not compare it with an hf: policy's."
        }

    def _body(self, query: Query, max_tokens: int, temperature: float) -> dict[str, object]:
        body = {
            "model": self._model,
            "messages": as_messages(query.prompt),
            "max_tokens": None if self._extra.get("max_completion_tokens") else max_tokens,
            "temperature": temperature,
            "seed": query.seed,
            "stream": False,
            "tools": self._tools,
            **self._extra,
        }
        return {name: value for name, value in body.items() if value is not None}

    def _whole_chat(self, prompt: Conversation, body: dict[str, object]) -> Completion:
        """Return the reply, unless the server wrote it without the start of the prompt."""

        def count(other: Conversation) -> int:
            return self._chat(_brief(body) | {"messages": other}).prompt_tokens

        completion = self._chat(body)
        self._context.check(prompt, completion, count)
        return completion

    def _chat(self, body: Mapping[str, object], patient: bool = True) -> Completion:
        try:
            answer = self._server.call("/chat/completions", body, patient)
        except ServerError as error:
            if error.ended:
                return Completion("", 0, 0, error.ended)
            raise
        if answer.get("system_fingerprint") == "fp_ollama":
            self._context.cuts = True
        try:
            return _completion(answer)
        except (TypeError, AttributeError, ValueError):
            raise ServerError(f"{self._server.url} sent no chat completion, but: {answer}") from None

    def _served(self) -> list[str]:
        try:
            return [str(model["id"]) for model in self._server.call("/models", None, patient=False)["data"]]
        except (ServerError, TooLong, LookupError, TypeError):
            # Listing is optional, and only ever sharpens a check or a message.
            return []

    def _is_among(self, served: Sequence[str]) -> bool:
        def bare(name: str) -> str:
            return PurePosixPath(name.lower()).name.removesuffix(":latest").removesuffix(".gguf")

        return bare(self._model) in map(bare, served)

    def _ignores_names(self, temperature: float) -> bool:
        try:
            self._chat(
                _brief(self._body(_GREETING, 1, temperature)) | {"model": _NO_SUCH_MODEL}, patient=False
            )
        except (ServerError, TooLong):
            return False
        return True

    def _advice(self, error: ServerError) -> str:
        if (status := error.status) in (401, 403):
            return f"Check {self._key_variable or 'api_key_env'}."
        for words, advice in _REFUSED_FIELDS.items():
            if re.search(words, str(error)):
                return advice
        served = self._served() if status else []
        if served and not self._is_among(served):
            return f"Check the model's name. The server lists: {', '.join(served[:20])}."
        if status in (400, 422):
            return "Check the model's name. To change or drop a field of the request, set extra_body."
        return (
            "Check the model's name, that the server is up, and base_url or OPENAI_BASE_URL, "
            "which usually ends in /v1."
        )


def _brief(body: dict[str, object]) -> dict[str, object]:
    return body | {name: _FEW_TOKENS for name in _LIMITS if name in body}


def _completion(answer: Any) -> Completion:
    choice, usage = answer["choices"][0], answer.get("usage") or {}
    message, reason = choice.get("message") or {}, choice.get("finish_reason")
    text = message.get("content") or ""
    reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
    if not isinstance(text, str):
        # Mistral sends its reasoning as one of the content's parts.
        thoughts = [part.get("thinking") or part.get("text") or "" for part in text if _is_thinking(part)]
        reasoning = reasoning or "".join(map(_text_of, thoughts))
        text = _text_of([part for part in text if not _is_thinking(part)])
    if calls := message.get("tool_calls") or list(filter(None, [message.get("function_call")])):
        # A call ends any reasoning that the text left open.
        closing = "" if without_reasoning(text + CALL_END).endswith(CALL_END) else "</think>"
        text = "\n".join(filter(None, [text + closing, *map(_call_text, calls)]))
    ended = CUT_OFF if str(reason).lower() in ("length", "max_tokens", "model_length") else None
    if is_filtered(reason) or (message.get("refusal") and not text):
        text, ended = text or message.get("refusal") or "", FILTERED
    prompt_tokens, reply_tokens = (int(usage.get(f"{name}_tokens") or 0) for name in ("prompt", "completion"))
    return Completion(
        hide_secrets(text), prompt_tokens, reply_tokens, ended, reasoning and hide_secrets(reasoning)
    )


def _call_text(call: Any) -> str:
    function = call.get("function") or call
    arguments = function.get("arguments") or {}
    # The arguments are JSON in a string, which some servers decode and some models encode twice.
    with suppress(ValueError, RecursionError):
        while isinstance(arguments, str):
            arguments = json.loads(arguments)
    written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return call_text(str(function.get("name")), written)


def _is_thinking(part: Any) -> bool:
    return part.get("type") in ("thinking", "reasoning")


def _text_of(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _as_json_object(given: object) -> dict[str, object]:
    try:
        if given is None or isinstance(given, Mapping):
            return dict(json.loads(json.dumps(dict(given or {}))))
    except (TypeError, ValueError):
        pass
    # What was given may hold a key, so it is not repeated.
    raise UsageError('extra_body must be a JSON object, such as {"top_p": 0.9}. Check its quotes and values.')


def _without_secrets(value: object, field: str = "") -> object:
    """Hide each field that is named like a key, and remember its value so that later text hides it too."""
    if isinstance(value, dict):
        return {name: _without_secrets(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item, field) for item in value]
    if isinstance(value, str) and _SECRET_FIELD.search(field):
        remember_secret(value.removeprefix("Bearer "))
        return HIDDEN
    return hide_secrets(value) if isinstance(value, str) else value
