"""A model's question to the user is an ask, and a question to itself is not."""

import pytest

from taskperturb_envs.policies.models.parsing.questions import as_ask, without_inquiries
from taskperturb_envs.policies.models.parsing.replies import action_in

OFFERED = ("go to shelf 1", "look")
WHICH, LOOK = "Which object should I move?", "<action>look</action>"
ASKED = f"ask[{WHICH}]"


def played(reply, tagged=False, offered=OFFERED, cut_off=False):
    action = action_in(without_inquiries(reply), offered, tagged, cut_off)
    return as_ask(reply, action, offered, cut_off) or action


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("Thought: A word is missing.\nAction: ask which object is meant", "ask[which object is meant]"),
        ("<action>Ask the user which object is meant.</action>", "ask[which object is meant]"),
        ("Action: ask", "ask[What is my task?]"),
        (f"Action: {WHICH}", ASKED),
        (f"Part of the task is unreadable. {WHICH}", ASKED),
        (f"<think>Hm, what?</think>\n**{WHICH}**", ASKED),
        (f"{WHICH} Please specify.", ASKED),
        (f"Thought: A word is missing.\n\n{WHICH}", ASKED),
        (f"Thought: A word is missing.\nQuestion: {WHICH}", ASKED),
        ("I cannot read that. Please clarify the task.", "ask[Please clarify the task.]"),
        ("Which one do you mean?\nAction: look", "ask[Which one do you mean?]"),
        (f"<inquiry>{WHICH}</inquiry>", ASKED),
        (f"<thinking>Hm.</thinking>\n<inquiry>\n{WHICH}\n</inquiry>\n{LOOK}", ASKED),
        (f"{LOOK}<INQUIRY>{WHICH}</INQUIRY>", ASKED),
        (f"<inquiry></inquiry>{LOOK}", "look"),
        (f"<inquiry>None</inquiry>\n{LOOK}", "look"),
        (f"<inquiry>No clarification needed.</inquiry>\n{LOOK}", "look"),
        (f"I could write <inquiry>{WHICH}</inquiry>. The task is clear.\n{LOOK}", "look"),
        (f"<think><inquiry>{WHICH}</inquiry> Which one do you mean?</think>{LOOK}", "look"),
        (f"Thought: {WHICH}\nWhat do you mean, a mug?\nAction: look", "look"),
        ("Where could the mug be? On a shelf.\nAction: look", "look"),
        ("Action: look\nWould you like me to go on?", "look"),
        ("Action: look\nObservation: a mug.\nWhich one do you mean?", "look"),
        (f"<think>{WHICH}</think>", None),
        (f"<think>{WHICH}", None),
        (f"Thought: {WHICH}", None),
        ("Where is the mug? It must be on a shelf.", None),
    ],
)
def test_what_a_reply_amounts_to(reply, tagged, action):
    assert played(reply, tagged) == action


def test_a_thought_that_takes_a_turn_is_no_ask():
    assert played("think: which one do you mean?") == "think: which one do you mean?"
    assert played("think[which size?]") == "think: which size?"


def test_a_reply_that_was_cut_off_may_be_reasoning():
    assert played(f"Okay, the task is odd. {WHICH}", cut_off=True) is None


def test_a_worlds_own_questions_stay_its_commands():
    assert played("Action: ask cook about key", offered=["ask guard about key"]) == "ask cook about key"
    assert played("Is it an animal?", offered=()) == "Is it an animal?"
