"""Play with a language model: prompt it, have it generate or pick, and read its reply."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from taskperturb_envs.core.asking import ASK
from taskperturb_envs.core.errors import MissingExtra, UsageError, at_least, one_of, switch, whole_number
from taskperturb_envs.core.fingerprints import fingerprint
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.episodes.records import Reply
from taskperturb_envs.policies.models.backend import (
    CUT_OFF,
    FILTERED,
    NO_ACTION,
    Backend,
    Completion,
    Query,
    Stop,
    TooLong,
)
from taskperturb_envs.policies.models.local.tokens import Exchange
from taskperturb_envs.policies.models.parsing.questions import INQUIRY, as_ask, without_inquiries
from taskperturb_envs.policies.models.parsing.reasoning import ends_reasoning, without_reasoning
from taskperturb_envs.policies.models.parsing.replies import (
    CLOSE,
    OPEN,
    action_in,
    closing_action,
    has_label,
    is_complete,
    shows_reasoning,
)
from taskperturb_envs.policies.models.prompting.conversation import Conversation, instructions, length
from taskperturb_envs.policies.models.prompting.layout import stored_prompter
from taskperturb_envs.policies.models.prompting.prompts import ASK_PERMISSION, TOOL_PROMPT, Prompter
from taskperturb_envs.policies.models.prompting.user_functions import (
    FunctionPrompter,
    load_function,
    names_function,
)
from taskperturb_envs.policies.models.servers.first_replies import FirstReplies
from taskperturb_envs.policies.policy import BatchPolicy, Turn
from taskperturb_envs.results.episodes import Settings

_SHARED = {
    "prompt": "step",
    "parse": None,
    "ask": True,
    "temperature": 0.0,
    "max_tokens": 512,
    "max_prompt_chars": None,
}
_BY_KIND = {
    "hf": ("chat_template_kwargs", "mode", "attention", "device", "dtype", "opening_check"),
    "openai": (
        "chat_template_kwargs",
        "base_url",
        "api_key_env",
        "timeout",
        "retries",
        "extra_body",
        "opening_check",
    ),
}
_BLANK = re.compile(r"(\w+\[)<\w+>\]")
_ACTION_TOKENS = 64
_MORE_TOKENS = (2048, 4096, 8192)
"""A reply that is cut off in its reasoning is asked for again with each, unless the user set a limit."""
_MENTIONS_ASKING = re.compile(r"\bask|inquir|question|clarif", re.IGNORECASE)


def known_arguments(policy: object) -> tuple[str, ...]:
    """Return the arguments that a policy takes, which are none unless it is a language model."""
    kind, colon, _ = policy.partition(":") if isinstance(policy, str) else ("", "", "")
    return (*_SHARED, *_BY_KIND[kind]) if colon and kind in _BY_KIND else ()


class _PromptedTurn(NamedTuple):
    """This is a turn with the prompt that fits it. The reply is to be `lead + action + end`."""

    turn: Turn
    prompt: Conversation
    lead: str
    end: str
    shortened: bool


class LanguageModel(BatchPolicy):
    def __init__(self, policy: str, arguments: Settings, backend: Backend | None = None) -> None:
        kind, _, model = policy.partition(":")
        if not model:
            raise UsageError(f"{policy!r} names no model. Write {kind}:MODEL.")
        for_backend = {k: v for k, v in arguments.items() if k not in (*_SHARED, "mode", "attention")}
        self._served, self._tools = kind == "openai", arguments.get("prompt") == "tools"
        if self._tools and not self._served:
            raise UsageError("prompt=tools needs a server. Use an openai: policy, or another prompt.")
        watched = self._served and switch("opening_check", for_backend.pop("opening_check", True))
        if self._tools:
            for_backend["offers_tool"] = True
        backend = self._backend = backend or _backend(kind, model, for_backend)
        chosen = {**_SHARED, **arguments}
        trained = None if "prompt" in arguments else backend.trained
        if backend.trained:
            chosen["ask"] = arguments.get("ask", backend.trained.ask)
        if trained:
            chosen |= {
                "max_tokens": trained.max_tokens,
                "max_prompt_chars": trained.max_prompt_chars,
                **arguments,
            }
        ask, self._attends = switch("ask", chosen["ask"]), switch("attention", chosen.get("attention", False))
        mode = one_of("mode", chosen.get("mode", "generate"), ("generate", "pick"))
        self.picks = mode == "pick"
        if trained and ask and not ("{ask}" in trained.template or "ask[" in trained.template):
            raise UsageError(f"{model} was trained with a prompt that never mentions asking. Set ask=false.")
        self._ask, self._closing = ask, trained and trained.closing
        self._prompter = (
            stored_prompter(trained.template, ask, trained.layout)
            if trained
            else self._prompter_of(chosen["prompt"])
        )
        parse = chosen["parse"]
        self._parse = None if parse is None else load_function("parse", parse, "reply", "observation")
        if self.picks and self._parse:
            raise UsageError("With mode=pick the model writes no reply to read. Leave out parse.")
        self._temperature = at_least("temperature", chosen["temperature"], 0)
        self.sample_temperature = self._temperature if "temperature" in arguments else 1.0
        self._max_tokens = whole_number("max_tokens", chosen["max_tokens"], 1)
        extra: Settings = backend.settings.get("extra_body", {})
        limited = trained or self.picks or {"max_tokens", "max_completion_tokens"} & {*arguments, *extra}
        self._more_tokens = () if limited else _MORE_TOKENS
        most_tokens = max((self._max_tokens, *self._more_tokens))
        limit = extra.get("max_completion_tokens") or extra.get("max_tokens") or most_tokens
        self._first_replies = FirstReplies(policy, limit, self._remedy()) if watched else None
        most = chosen["max_prompt_chars"]
        self._most_chars = math.inf if most is None else whole_number("max_prompt_chars", most, 1)
        self.concurrency, self.threaded, self.wants_gpu = (
            backend.concurrency,
            backend.threaded,
            backend.wants_gpu,
        )
        self.settings = {
            **(
                {"template": self._prompter.template}
                if isinstance(self._prompter, Prompter)
                else {"prompt": fingerprint(self._prompter.build)}
            ),
            **({"parse": fingerprint(self._parse)} if self._parse else {}),
            "ask": ASK_PERMISSION if ask else None,
            "mode": mode,
            "temperature": self._temperature,
            "max_tokens": self._max_tokens,
            "most_tokens": most_tokens,
            "max_prompt_chars": most,
            **({"attention": True} if self._attends else {}),
            **backend.settings,
        }

    def _remedy(self) -> str:
        """Return the setting to change if a server's replies name no action."""
        if self._parse:
            return "The function given as parse found none. Correct it, or leave it out."
        if self._tools:
            return "The model is not calling its tool. Turn on the server's tool calls, or set prompt=step."
        return "Set prompt to a form that the model knows (chat, react or tools), or give your own parse."

    def _prompter_of(self, given: object) -> Prompter | FunctionPrompter:
        if self._tools:
            return Prompter(TOOL_PROMPT, self._ask)
        if not names_function(given):
            return Prompter.of(given, self._ask, reasons=not self.picks)
        if self._attends:
            raise UsageError(
                "Attention needs the parts of the prompt, which a function hides. Use a template."
            )
        return FunctionPrompter(load_function("prompt", given, "observation", "history", "replies"))

    def check(self, scoring: bool) -> Mapping[str, object]:
        if self._attends and not scoring:
            raise UsageError("Attention is measured on a fixed trajectory. Use `taskperturb probe`.")
        return self._backend.check(
            scoring or self.picks, _ACTION_TOKENS if self.picks else self._max_tokens, self._temperature
        )

    def close(self) -> None:
        self._backend.close()

    def answer(self, turns: Sequence[Turn]) -> list[Reply]:
        if not isinstance(prompter := self._prompter, Prompter):
            return self._answer(turns)
        replies = zip(self._answer(list(map(prompter.as_asked, turns))), turns, strict=True)
        return [reply._replace(action=prompter.as_played(reply.action, turn)) for reply, turn in replies]

    def prompt_for(self, turn: Turn) -> Conversation | None:
        """Return the prompt that `answer` would send, or None if none fits."""
        asked = self._prompter.as_asked(turn) if isinstance(self._prompter, Prompter) else turn
        return next((fitting.prompt for fitting in self._fitting(asked)), None)

    def _answer(self, turns: Sequence[Turn]) -> list[Reply]:
        try:
            fitting = [next(self._fitting(turn), None) for turn in turns]
            asked = list(filter(None, fitting))
            replies = iter(self._with_attention(asked, self._replies(asked)) if asked else ())
            answered = [
                next(replies) if one else Reply("", too_long=True, may_ask=self._ask) for one in fitting
            ]
        except TooLong:
            # Only a server says this, and it gets one turn at a time.
            (turn,) = turns
            answered = [self._shorten(turn, asked[0])]
        if self._first_replies:
            self._first_replies.add(answered[0])
        return answered

    def _with_attention(self, asked: Sequence[_PromptedTurn], replies: list[Reply]) -> list[Reply]:
        if not (self._attends and isinstance(self._prompter, Prompter)):
            return replies
        scored = {
            index: (
                next(p for p in self._prompter.sectioned(turn) if p.conversation == prompt),
                Exchange(prompt, lead, turn.scored, end),
            )
            for index, (turn, prompt, lead, end, _) in enumerate(asked)
            # A recorded agent's empty action has no tokens to attend from.
            if turn.scored and turn.scored.strip()
        }
        for index, attention in zip(scored, self._backend.attention(list(scored.values())), strict=True):
            replies[index] = replies[index]._replace(attention=attention)
        return replies

    def _shorten(self, turn: Turn, refused: _PromptedTurn) -> Reply:
        whole = refused.prompt
        for shorter in self._fitting(turn):
            if shorter.prompt != whole:
                try:
                    return self._replies([shorter])[0]
                except TooLong:
                    refused = shorter
        if not turn.history:
            self._backend.explain_refusal(Query(refused.prompt), self._max_tokens, self._temperature)
        return Reply("", too_long=True, may_ask=self._ask)

    def _fitting(self, turn: Turn) -> Iterator[_PromptedTurn]:
        room = _ACTION_TOKENS if self.picks else self._max_tokens
        # What a model that picks has written is a search query, and no reply.
        for number, prompt in enumerate(
            self._prompter.prompts(turn._replace(replies=()) if self.picks else turn)
        ):
            lead, end = self._prompter.frame_for(prompt, turn.observation["task"])
            end = self._closing or end
            if length(prompt) <= self._most_chars and self._backend.fits(Query(prompt, lead), room):
                yield _PromptedTurn(turn, prompt, lead, end, number > 0)

    def _replies(self, asked: Sequence[_PromptedTurn]) -> list[Reply]:
        write = self._pick if self.picks else self._generate
        replies = {
            sampled: iter(write(alike, self.sample_temperature if sampled else self._temperature))
            for sampled in (False, True)
            if (alike := [one for one in asked if one.turn.sampled == sampled])
        }
        return [
            next(replies[one.turn.sampled])._replace(
                shortened=one.shortened, may_ask=self._permits_asking(one)
            )
            for one in asked
        ]

    def _permits_asking(self, asked: _PromptedTurn) -> bool:
        """Return whether the prompt tells the model that it may ask.

        A template is checked when it is read, but what a user's function says shows only in its prompt.
        """
        if not self._ask or self.picks or isinstance(self._prompter, Prompter):
            return self._ask
        said = instructions(asked.prompt)
        for seen in (asked.turn.observation, *(seen for seen, _ in asked.turn.history)):
            said = said.replace(seen["text"], "")
        return bool(_MENTIONS_ASKING.search(said.replace(asked.turn.observation["task"], "")))

    def _generate(self, asked: Sequence[_PromptedTurn], temperature: float) -> list[Reply]:
        replies = self._write(asked, self._max_tokens, temperature)
        for room in self._more_tokens:
            if not (due := [i for i, one in enumerate(asked) if self._gets_room(one, replies[i], room)]):
                break
            try:
                longer = self._write([asked[index] for index in due], room, temperature)
            except TooLong:
                break
            for index, reply in zip(due, longer, strict=True):
                replies[index] = reply._replace(
                    prompt_tokens=reply.prompt_tokens + replies[index].prompt_tokens,
                    reply_tokens=reply.reply_tokens + replies[index].reply_tokens,
                )
        scored = {i: one.turn.scored + one.end for i, one in enumerate(asked) if one.turn.scored is not None}
        if scored and self._backend.can_score:
            queries = [Query(asked[index].prompt, asked[index].lead) for index in scored]
            scores = self._backend.score(queries, [[action] for action in scored.values()])
            for index, score in zip(scored, scores, strict=True):
                replies[index] = replies[index]._replace(nll=score.nlls[0])
        return replies

    def _write(self, asked: Sequence[_PromptedTurn], room: int, temperature: float) -> list[Reply]:
        queries = [Query(one.prompt, seed=one.turn.seed) for one in asked]
        written = self._backend.generate(queries, room, temperature, list(map(self._stop, asked)))
        return [self._read(one, completion) for one, completion in zip(asked, written, strict=True)]

    def _gets_room(self, asked: _PromptedTurn, reply: Reply, room: int) -> bool:
        """Return whether a reply was cut off in its reasoning, which a server may hide or leave unmarked."""
        if reply.cause == CUT_OFF and (self._served or shows_reasoning(reply.text or "")):
            # A local model's `fits` raises if the reply alone is over its context.
            with suppress(UsageError):
                return self._backend.fits(Query(asked.prompt), room)
        return False

    def _stop(self, asked: _PromptedTurn) -> Stop:
        # An inquiry may follow the action.
        if self._parse or (self._ask and INQUIRY in instructions(asked.prompt)):
            return lambda reply: False
        tagged = OPEN in asked.lead
        labelled = not (tagged or self._served) and has_label(instructions(asked.prompt))
        return partial(
            is_complete, offered=asked.turn.observation["actions"], tagged=tagged, labelled=labelled
        )

    def _read(self, asked: _PromptedTurn, completion: Completion) -> Reply:
        text, prompt_tokens, reply_tokens, ended, reasoning = completion
        observation, cut_off = asked.turn.observation, ended == CUT_OFF
        # A server's parser files the whole reply as reasoning if the model never marks its end.
        misfiled = bool(reasoning) and not text.strip()
        if ended == FILTERED or (misfiled and cut_off):
            action = None
        elif self._parse:
            decided = not cut_off or reasoning or ends_reasoning(text)
            action = self._parsed(reasoning if misfiled else text, observation) if decided else None
        elif misfiled:
            action = closing_action(reasoning, observation["actions"])
        else:
            offered, tagged = observation["actions"], self._tools or OPEN in asked.lead
            action = action_in(without_inquiries(text), offered, tagged, cut_off, bool(reasoning))
            if self._permits_asking(asked):
                action = as_ask(text, action, offered, cut_off) or action
        if misfiled:
            text = reasoning if action else f"<think>{reasoning}"
        cause = None if action else ended or NO_ACTION
        return Reply(action or "", text, not action, False, prompt_tokens, reply_tokens, cause=cause)

    def _parsed(self, reply: str, observation: Observation) -> str | None:
        assert self._parse
        answer = without_reasoning(reply).strip()
        action = self._parse(answer, observation.copy()) if answer else None
        if not isinstance(action, str | None):
            raise UsageError(f"parse must return an action as text, or None, not {action!r:.80}.")
        return action and action.strip()

    def _pick(self, asked: Sequence[_PromptedTurn], temperature: float) -> list[Reply]:
        menus = [self._menu(one) for one in asked]
        extras = [[] if one.turn.scored is None else [one.turn.scored + one.end] for one in asked]
        noises = [
            (derive_rng(one.turn.seed, "pick").gumbel(size=len(menu)) * temperature).tolist()
            for one, menu in zip(asked, menus, strict=True)
        ]
        scores = self._backend.score(
            [Query(one.prompt, one.lead) for one in asked],
            [[*menu, *extra] for menu, extra in zip(menus, extras, strict=True)],
            noises,
        )
        replies: list[Reply] = []
        unfinished = {}
        for one, menu, noise, (nlls, tokens) in zip(asked, menus, noises, scores, strict=True):
            chosen = menu[min(range(len(menu)), key=lambda index: nlls[index] - noise[index])]
            if not chosen.endswith(one.end):
                unfinished[len(replies)] = Query(one.prompt, one.lead + chosen, one.turn.seed)
            nll = None if one.turn.scored is None else nlls[-1]
            replies.append(Reply(chosen.removesuffix(one.end), prompt_tokens=tokens, nll=nll))
        if unfinished:
            most, stops = min(self._max_tokens, _ACTION_TOKENS - 8), [_closes_bracket] * len(unfinished)
            written = self._backend.generate(list(unfinished.values()), most, temperature, stops)
            for index, (text, _, tokens, *_) in zip(unfinished, written, strict=True):
                query = re.split(rf"[\[\]\n]|{CLOSE}", text.lstrip())[0].strip()
                replies[index] = replies[index]._replace(
                    action=f"{replies[index].action}{query}]" if query else "",
                    text=text,
                    unparsed=not query,
                    cause=None if query else NO_ACTION,
                    reply_tokens=tokens,
                )
        return replies

    def _menu(self, asked: _PromptedTurn) -> list[str]:
        """Return each action to pick from with its ending, so that `shelf 1` gains nothing from `shelf 10`.

        An action with a blank is scored by its opening, and written out if it wins.
        """
        turn = asked.turn
        openings = [found[1] for action in turn.observation["actions"] if (found := _BLANK.fullmatch(action))]
        whole = [action for action in turn.choices if not action.startswith(tuple(openings))]
        return [*openings, *(action + asked.end for action in [*whole, *[ASK] * self._ask])]


def _closes_bracket(reply: str) -> bool:
    return "]" in reply


def _backend(kind: str, model: str, arguments: Settings) -> Backend:
    if kind == "openai":
        from taskperturb_envs.policies.models.servers.openai import OpenAIBackend

        return OpenAIBackend(model, **arguments)
    try:
        from taskperturb_envs.policies.models.local.hf import HFBackend
    except ImportError as error:
        raise MissingExtra.needed_by("An hf: policy", "hf", error) from error
    return HFBackend(model, **arguments)
