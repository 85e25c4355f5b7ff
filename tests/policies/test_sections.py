import pytest

from taskperturb_envs.core.views import Briefing
from taskperturb_envs.policies.models.prompting.prompts import Prompter
from taskperturb_envs.policies.policy import Turn


@pytest.mark.parametrize(
    ("style", "said", "lists"),
    [
        ("step", ["Reason briefly"], True),
        ("paper", ["If the task is unclear", "Think it through"], True),
        ("chat", ["On each turn, reply", "Thought:", "Action:"], True),
        ("react", ["Reply with one line"], False),
    ],
)
def test_a_prompt_marks_its_offered_actions_and_the_lines_that_say_how_to_reply(style, said, lists):
    seen = {"task": "go", "text": "A reply lies here.", "actions": ("go north", "look")}
    briefing = Briefing(rules="Reply to nobody.", example="Action: look")
    prompt = Prompter.of(style, ask=True, reasons=True).fill(Turn(seen, [], 0, briefing), 0)

    def marked(part):
        return [prompt.text[s["start"] : s["end"]] for s in prompt.sections if s["part"] == part]

    assert [line[: len(start)] for line, start in zip(marked("format"), said, strict=True)] == said
    assert marked("actions") == ["\n- go north\n- look"] * lists
