"""A reply gives the action that the model settled on, or none."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskperturb_envs.policies.models.parsing.replies import action_in, closing_action, has_label, is_complete

OFFERED = ("go to shelf 1", "look", "click[buy now]", "0")
ASK, LOOK = "<action>ask[Which task?]</action>", "<action>look</action>"


@pytest.mark.parametrize(
    ("reply", "tagged", "action"),
    [
        ("<think>or <action>look</action>?</think>\n<action>go to shelf 1</action>", True, "go to shelf 1"),
        ("maybe <action>look</action></think><action>go to shelf 1</action>", True, "go to shelf 1"),
        ("<action>look</action><think>next</think><action>go to shelf 1</action>", True, "look"),
        ("[THINK]hm[/THINK]<ACTION>\nGo to shelf 1.\n</ACTION>", True, "go to shelf 1"),
        ("I use <action></action>: <action>fly</action>", True, "fly"),
        ("look", True, "look"),
        ("Ask[which shelf?]", True, "ask[which shelf?]"),
        ("<think>I could <action>look</action> but", True, None),
        ("I would look around.", True, None),
        ("<action>look", True, None),
        ("", True, None),
        ("<think>a\nb</think>\n\n> go to shelf 1\nYou arrive.", False, "go to shelf 1"),
        ("Action: open box 2", False, "open box 2"),
        ("Think: it is on a shelf\n> look", False, "think: it is on a shelf"),
        (" \n", False, None),
        ("Thought: I will look first.", False, None),
        ("Thought: I will look first.\nlook", False, "look"),
        ("think: the next action: go\nOK.", False, "think: the next action: go"),
        ("think: it is near\nAction: look", False, "look"),
        ("think[which size?]", False, "think: which size?"),
        ("Sure! Here is my action:\n\nlook", False, "look"),
        ("I have two choices:\n- look\n- go to shelf 1", False, None),
        ("Which object do you mean?", False, None),
        ("put mug 1 in/on shelf 1\nNothing happens.\n> look", False, "put mug 1 in/on shelf 1"),
        ("```text\nlook\n```", False, "look"),
        ("ask[Which task?] would be a waste.", False, None),
        ("> 0", False, "0"),
        ('<tool_call>\n{"name": "click_action", "arguments": {"value": "Buy Now"}}', False, "click[buy now]"),
        ("think: it is near\nOK.\n> act: look", False, "think: it is near"),
        ("think: it is near\n> go to shelf 1\nAction: look", False, "think: it is near"),
        ('{\n  "thought": "I am not sure yet."\n}', False, None),
        ('```json\n{"thought": "Not yet.", "action": null}\n```', False, None),
        ('[\n  "a",\n  "b"\n]', False, None),
        ("<response>\nI do not know.\n</response>", False, None),
        ('<tool_call>\n{"name": "take_action", "arguments": {}}\n</tool_call>', False, None),
        ('<tool_call>\n{"name": "take_action", "arguments": {"action": "lo', False, None),
        (
            '<tool_call>{"name": "ask_user", "arguments": {"question": "Which?"}}</tool_call>',
            True,
            "ask[Which?]",
        ),
        ('{"name": "search_action", "parameters": {"keywords": "red \\"x\\""}}', True, 'search[red "x"]'),
        ("Action:", False, None),
        ("<action>look", False, None),
        ("<action>look\ngo to shelf 1</action>", True, None),
        (f"Action 1: go to shelf 1 did nothing.\n{LOOK}", True, "look"),
    ],
)
def test_replies_parse(reply, tagged, action):
    assert action_in(reply, OFFERED, tagged) == action


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize(
    "reply",
    [
        "Thought: I will look first.\nAction: look",
        "Thought: I will look first. Action: look",
        "Thought:\nMy last action: go to shelf 1 failed.\n\nAction:\nlook",
        "Observation: a room.\nAction 2: look\nObservation 2: No, wait.\nAction 3: go to shelf 1",
        "Previous Action: go to shelf 1\nNext action: look",
        "Action: look Observation: You see a mug.",
        "Action: go to shelf 1\nWait, I was there.\nAction: look",
        "Think: It is not here, so I move on.\nAct: look",
        "Think: I have seen two shelves.\n\nNeither had it.\n\nAction: look",
        "Think:\nIt is not here.\nAct:\nlook",
        "Think: It is not here. Act: look Obs: You see a mug.",
        "> think: it is not here\n> act: look\nObs: No, wait.\n> act: go to shelf 1",
        "**Think:** It is not here.\n\n**Act:** Look",
        "THINK: It is not here. ACTION: look",
        "Think 3: It is not here.\nAct 3: look",
        f"Think: It is not here.\n{LOOK}",
        '{\n  "think": "hm",\n  "act": "look"\n}',
        'I could do Action: 0\n<tool_call>\n{"name": "task", "arguments": {"thought": "hm", "do": "look"}}',
        '<tool_call>{"name": "think", "arguments": {"text": "hm"}}</tool_call>[TOOL_CALLS]act{"a": "look"}',
        "<tool_call>\n<function=act>\n<parameter=action>\nlook\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>act\n<arg_key>action</arg_key>\n<arg_value>look</arg_value>\n</tool_call>",
        '[take_action(action="look")]',
        "**Action:** look",
        "**Action**: `look`.",
        "**Action: look**",
        "**Action:** **look**",
        "### Thought\nHm.\n### Action\n```\nlook\n```",
        'Action: "Look."',
        "Action: [look]",
        f"Action: {LOOK}",
        '```json\n{"thought": "hm", "action": "look"}\n```',
        "So: \\boxed{look}",
        '<tool_call>\n{"name": "take_action", "arguments": {"action": "look"}}\n</tool_call>',
        "<action>**look**</action>",
        "<action>Action: look</action>",
        f"The format is <action>...</action>.\n{LOOK}",
        f"I could use {ASK}. The task is clear, though.\n{LOOK}",
        f"{ASK} is not needed here. {LOOK}",
        f"{ASK}\nActually, the task is clear.\n{LOOK}",
        f"Maybe {ASK}?\n**Action:** look",
        f"{LOOK}\nThen I will {ASK}",
        f"{LOOK}\nYou see a shelf, but no mug.\n{ASK}",
        f"{LOOK}\nObservation: wait\n{ASK}",
        f"<|channel|>analysis<|message|>{ASK}<|end|><|start|>assistant<|channel|>final<|message|>{LOOK}<|return|>",
        f"<|start|>assistant<|channel|>analysis<|message|>{ASK}<|end|><|channel|>final<|message|>look<|return|>",
        f"analysisWe do {ASK}.assistantfinal{LOOK}",
        f"<|channel>thought\n{ASK}\n<channel|>look<turn|>",
        f"thought\n{ASK}\nThat is all.{LOOK}",
        f" to=self<|message|>{ASK}<|eom|><|start|>assistant to=user<|message|>look<|eot|>",
        f"<|content_thinking|>{ASK}<|end_message|><|message_model|><|content_text|>look<|end_message|>",
        f"<seed:think>{ASK}</seed:think>look",
        f"◁think▷{ASK}◁/think▷look",
    ],
)
def test_the_settled_action_is_found_however_it_is_dressed(reply, tagged):
    assert action_in(reply, OFFERED, tagged) == "look"


@pytest.mark.parametrize("frame", ["{}", "<action>{}</action>", "Thought: Hm.\nAction: {}"])
@pytest.mark.parametrize(
    ("written", "action"),
    [
        *(
            (written, "ask[Which object?]")
            for written in (
                "**ask[Which object?]**",
                "**Ask**[Which object?]",
                "ask [Which object?]",
                "`ask[Which object?]`.",
                "ask\\[Which object?\\]",
                "ask[Which object?] (the task is blank)",
                "ask: Which object?",
                "ask(Which object?)",
            )
        ),
        ("ask[Is [MASK] a *mug*?]", "ask[Is [MASK] a *mug*?]"),
        ("Click [Buy Now]", "click[buy now]"),
        ('Search["red" shoes]', 'search["red" shoes]'),
    ],
)
def test_a_call_is_written_as_the_worlds_take_it(frame, written, action):
    assert action_in(frame.format(written), OFFERED, "<action>" in frame) == action


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize(
    ("reply", "action"),
    [
        (f"Okay, the task is odd. I could {ASK} but let me", None),
        (f"The task is odd.\n{ASK}\nLet me read it again. It", None),
        (f"The task is odd, so {ASK}", None),
        (f"{ASK} is one option, and", None),
        (f"{ASK}\nHmm, is that", None),
        ("Okay, so the task is odd.\nAction: ask[Which task?]\nLet me", None),
        ("okay so the task is odd\nlook\nand", None),
        (f"<|channel|>analysis<|message|>{ASK}", None),
        (f"thought\n{ASK}", None),
        (f"Hm.</think>I might {ASK} as", None),
        ("Thought: Hm.\nAction: go to shelf 1", None),
        ("go to shelf 1", None),
        (f"{ASK}</think>I will look. {LOOK} This could", "look"),
        (f"{LOOK}\nYou see a", "look"),
        (f"I will look.\n{LOOK}\nObservation: You", "look"),
        ("Thought: Hm.\nAction: look\nYou see a", "look"),
    ],
)
def test_a_reply_that_was_cut_off_gives_only_what_it_had_decided(reply, tagged, action):
    assert action_in(reply, OFFERED, tagged, cut_off=True) == action


@pytest.mark.parametrize(
    ("reasoning", "action"),
    [
        (f"First {ASK}. No.\n{LOOK}\n", "look"),
        ("Thought: Hm.\nAction: look", "look"),
        ("I am sure.\nlook", "look"),
        (f"One way is {ASK}. I am not sure.", None),
        (f"Maybe {ASK}", None),
    ],
)
def test_reasoning_with_no_answer_gives_only_the_action_that_it_ends_on(reasoning, action):
    assert closing_action(reasoning, OFFERED) == action


@pytest.mark.parametrize(
    ("needed", "tagged"),
    [
        ("Thought: I will look.\nAction: look\n", False),
        ("Thought:\nlook around first\n\nAction:\nlook\n", False),
        ("think: where?\n", False),
        ("Think: Where?\n\nNot here.\nAct: look\n", False),
        ("Think: Where?\nOK.\n", False),
        ('{\n"thought": "hm",\n"action": "look"\n', False),
        ("open box 2\n", False),
        (f"<think>{ASK}\n</think>\n{LOOK}", True),
        (f"<|channel|>analysis<|message|>{ASK}<|end|><|channel|>final<|message|>{LOOK}", True),
        (f"I could {ASK}. No.\n{LOOK}", True),
    ],
)
def test_a_local_model_is_stopped_at_its_action_and_not_before(needed, tagged):
    ends = [end for end in range(len(needed) + 1) if is_complete(needed[:end], OFFERED, tagged)]
    assert ends == [len(needed)]


def test_a_thought_is_no_whole_turn_where_the_prompt_labels_actions():
    assert has_label("Reply like this:\nthink: your thought\nact: your action")
    assert not is_complete("think: where?\n", OFFERED, tagged=False, labelled=True)
    assert is_complete("think: where?\nact: look\n", OFFERED, tagged=False, labelled=True)


def test_a_world_that_offers_no_actions_gets_the_models_own_words():
    for reply in ("The answer is 4.", "-3", "[1, 2]"):
        assert action_in(reply, (), tagged=False) == reply


PIECES = ["<think>", "</think>", "<action>", "</action>", "\n", "Action:", "ask[", "]", "**", '"action": "']


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=8)), st.booleans(), st.booleans())
def test_any_reply_gives_one_line_or_nothing(parts, tagged, cut_off):
    reply = "".join(parts)
    for action in (action_in(reply, OFFERED, tagged, cut_off), closing_action(reply, OFFERED)):
        assert action is None or action.splitlines() == [action]
