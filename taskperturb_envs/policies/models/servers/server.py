"""Send JSON over HTTP to a model server, with retries. No message from here holds the key.

This is urllib3 and not the `openai` package, whose own cost for each request is a large part of the
1.6 ms that a process has for a step at 640 steps a second.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from random import SystemRandom
from threading import Event
from typing import Any, cast
from urllib.parse import urlsplit

import urllib3
from tenacity import RetryCallState, Retrying, stop_after_attempt, stop_when_event_set, wait_exponential

from taskperturb_envs.core.errors import EngineError, UsageError
from taskperturb_envs.core.secrets import hide_secrets, remember_secret
from taskperturb_envs.core.signals import RUN_STOPPED
from taskperturb_envs.files.web import PASSING, is_base_url
from taskperturb_envs.policies.models.backend import CUT_OFF, FILTERED, TooLong
from taskperturb_envs.policies.models.servers.connections import open_pool

KEY_VARIABLE = "OPENAI_API_KEY"
_HOSTED = "https://api.openai.com/v1"
# Servers agree on no status or code for this, so their words are all there is.
_TOO_LONG = re.compile(
    r"context[ _](?:length|size|window)|maximum (?:model|allowed) length|max_model_len|max_position_emb"
    r"|(?:prompt|input)[^.]{0,40} too (?:long|large)|input token count[^.]{0,40} exceeds|`inputs` tokens",
    re.IGNORECASE,
)
# Azure, OpenAI and OpenRouter refuse the request itself in these cases, where others end the reply.
_ENDINGS = {
    FILTERED: re.compile(r'"content_filter"|content_policy_violation|was flagged|"flagged_input"'),
    CUT_OFF: re.compile("model output limit was reached"),
}
_FAILED = ("error", "abort", "aborted", "cancelled", "insufficient_system_resource")
_OPENING_ATTEMPTS = 3
_NEVER = Event()
_BACKOFF, _LONGEST_RETRY_AFTER = wait_exponential(0.5, max=30), 3600
_CONNECT_SECONDS, _MOST_JITTER = 10, 15
# Gemini's, which a gateway may pass on inside a string.
_RETRY_DELAY = re.compile(r'retryDelay\\*"\s*:\s*\\*"(\d+(?:\.\d+)?)s')


class ServerError(EngineError):
    """A request to a model server failed.

    `status` is None if no answer came. `retry_after` is the seconds that the server asked for.

    With `ended`, it is no fault but a reply that was filtered or cut off before it began.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(" ".join(hide_secrets(message).split())[:600])
        self.status, self.retry_after = status, 0.0
        self.ended: str | None = None


class Server:
    def __init__(self, base_url: str | None, key_variable: str | None, timeout: float, retries: int) -> None:
        self._key = _read_key(key_variable)
        remember_secret(self._key)
        hosted = _HOSTED if self._key and key_variable == KEY_VARIABLE else ""
        url = (os.environ.get("OPENAI_BASE_URL", "").strip() or hosted) if base_url is None else base_url
        if not is_base_url(url) or "@" in urlsplit(url).netloc:
            raise UsageError(
                "Set OPENAI_BASE_URL, or the policy argument base_url, to the server's address, such as "
                "http://localhost:8000/v1, with no password or query in it. Put a key, if it needs one, in "
                f"{key_variable or KEY_VARIABLE}."
            )
        self.url = url.rstrip("/")
        self._timeout, self._retries = timeout, retries
        self._pool = open_pool(self.url)

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_pool": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state, _pool=open_pool(str(state["url"])))
        remember_secret(self._key)

    def close(self) -> None:
        self._pool.clear()

    def call(
        self, path: str, body: Mapping[str, object] | None, patient: bool = True, at_root: bool = False
    ) -> Any:
        """POST the body, or GET without one. Only a `patient` call waits for a server that is not there."""

        def may_pass(state: RetryCallState) -> bool:
            fault = state.outcome and state.outcome.exception()
            if not isinstance(fault, ServerError) or fault.retry_after > _LONGEST_RETRY_AFTER:
                return False
            if not patient and fault.status == HTTPStatus.INTERNAL_SERVER_ERROR:
                return state.attempt_number == 1
            if fault.ended:
                return False
            if fault.status == HTTPStatus.OK:
                return patient or state.attempt_number < _OPENING_ATTEMPTS
            return patient if fault.status is None else fault.status in PASSING

        def pause(state: RetryCallState) -> float:
            fault = cast(ServerError, state.outcome and state.outcome.exception())
            wait = max(_BACKOFF(state), fault.retry_after)
            # Requests that were refused together must not return together. Tenacity's jitter is global.
            return wait + SystemRandom().uniform(0, min(wait / 2, _MOST_JITTER))

        def attempt() -> Any:
            if stopped.is_set():
                raise EngineError("The run has stopped, so it sends no more requests.")
            return self._request(url, body)

        stopped = RUN_STOPPED.get(_NEVER)
        stop = stop_after_attempt(self._retries + 1) | stop_when_event_set(stopped)
        url = (self.url.removesuffix("/v1") if at_root else self.url) + path
        return Retrying(stop=stop, wait=pause, retry=may_pass, reraise=True)(attempt)

    def _request(self, url: str, body: Mapping[str, object] | None) -> Any:
        try:
            response = self._send(url, body)
        except urllib3.exceptions.HTTPError as error:
            raise ServerError(f"No answer from {url}: {error}.") from None
        if (status := response.status) == HTTPStatus.OK:
            answer = None
            with suppress(ValueError, RecursionError):
                answer = json.loads(response.data)
            if (said := _fault_in(answer, url)) is None:
                return answer
            said = (
                f"{said}: {response.data.decode(errors='replace')}"
                if isinstance(said, str)
                else json.dumps(said)
            )
        else:
            said = response.data.decode(errors="replace")
        fault = ServerError(f"{url} answered {status}: {said}", status)
        # Not on a 500, which can say the same when other requests have filled the server.
        if status not in PASSING and (status != HTTPStatus.OK or _is_refusal(said)):
            if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or _TOO_LONG.search(said):
                raise TooLong(str(fault))
            fault.ended = next((ended for ended, words in _ENDINGS.items() if words.search(said)), None)
        with suppress(urllib3.exceptions.InvalidHeader):
            fault.retry_after = urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
        if delay := _RETRY_DELAY.search(said):
            fault.retry_after = max(fault.retry_after, float(delay[1]))
        raise fault

    def _send(self, url: str, body: Mapping[str, object] | None) -> urllib3.BaseHTTPResponse:
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        return self._pool.request(
            "GET" if body is None else "POST",
            url,
            body=None if body is None else json.dumps(body).encode(),
            headers=headers,
            timeout=urllib3.Timeout(total=self._timeout, connect=_CONNECT_SECONDS),
            retries=False,
            redirect=False,
        )


def is_filtered(finish_reason: object) -> bool:
    """Return whether a reply was ended by a content filter.

    Gemini adds its reason, as in "content_filter: PROHIBITED_CONTENT".
    """
    return str(finish_reason).lower().startswith(("content_filter", "safety", "refusal"))


def _read_key(variable: str | None) -> str:
    if variable is None:
        return ""
    key = os.environ.get(variable, "").strip() if isinstance(variable, str) else ""
    if not key and variable != KEY_VARIABLE:
        # What was given may be the key itself, so it is not repeated.
        raise UsageError(
            "api_key_env must name an environment variable that is set, such as OPENROUTER_API_KEY. "
            "Give the variable's name, and not the key."
        )
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds a line break or a character that no key has. Set it again.")
    return key


def _fault_in(answer: object, url: str) -> object:
    """Return any fault in an answer of status 200: the server's own error, or our words."""
    if not isinstance(answer, dict):
        return "no JSON object"
    choices = answer.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    if error := answer.get("error") or choice.get("error") or (answer.get("object") == "error" and answer):
        return {"error": error}
    reason = choice.get("finish_reason")
    if str(reason).lower() in _FAILED:
        return f"finish_reason {reason}"
    if url.endswith("/completions") and not choice:
        return "no choices"
    if url.endswith("/chat/completions") and not (
        isinstance(choice.get("message"), dict) or is_filtered(reason)
    ):
        return "no message"
    return None


def _is_refusal(said: str) -> bool:
    """Return whether an error inside a 200 blames the request, and not the server or the moment."""
    code = re.search(r'"code": "?(\d{3})\b', said)
    return said.startswith('{"error"') and not (code and int(code[1]) in PASSING)
