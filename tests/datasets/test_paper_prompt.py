import json

import pytest

from taskperturb_envs import generate_pairs
from taskperturb_envs.policies.models.parsing.replies import action_in
from taskperturb_envs.policies.models.prompting.prompts import Prompter, restatement


@pytest.mark.parametrize(
    ("reply", "restated"),
    [
        ("<thinking>My task is: cool a mug.</thinking>\n<action>look</action>", "My task is: cool a mug."),
        ("Thought: The task is to chill a cup. I look.\nAction: look", "The task is to chill a cup."),
        ("I must Cool a mug, so I look.\nAction: look", "Cool a mug"),
        ("My task is: Boil lead. Then focus on it. I look.", "My task is: Boil lead. Then focus on it"),
        ("The user's goal is a $3.50 mug", None),
        ("Your goal: a $3.50 mug\nI search.", "Your goal: a $3.50 mug"),
        ("Thought: I search.\nAction: search[cool a mug]", None),
        ("<action>cool a mug</action> The task is done.", None),
        ("I cool a mugger.", None),
    ],
)
def test_a_restatement_is_found_before_the_action_alone(reply, restated):
    span = restatement(reply, "cool a mug.", "Boil lead. Then focus on it.", "")
    assert (span and reply[slice(*span)]) == restated


@pytest.mark.parametrize("ask", [True, False])
def test_each_reply_under_the_papers_prompt_restates_the_task_that_it_answers(tmp_path, ask):
    settings = {"env": "alfworld", "data": "builtin", "episodes": 2, "prompt": "paper", "ask": ask}
    rows = [json.loads(line) for line in generate_pairs(**settings, out=tmp_path).read_text().splitlines()]
    assert rows
    for row in rows:
        assert ("<inquiry>" in row["prompt"]) == ask and "ask[" not in row["prompt"]
        for start, task in (("reply_start", "task"), ("perturbed_action_start", "perturbed_task")):
            assert row[start] == f"<thinking>My task is: {row[task]}</thinking>\n<action>"
        assert action_in(row["reply_start"] + row["action"] + row["reply_end"], (), True) == row["action"]


def test_a_stored_template_is_known_as_the_papers():
    stored = "Think it through inside <thinking></thinking>, then give one of those actions inside "
    assert Prompter(stored + "<action></action>.", ask=True).restates
    assert not Prompter("Reply in <thinking></thinking> and <action></action>.", ask=True).restates
