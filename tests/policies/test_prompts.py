import gymnasium as gym
import pytest

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.policies.models.prompting.prompts import Prompter
from taskperturb_envs.policies.policy import Turn


def turn_after(env, actions, **options):
    observation, info = env.reset(seed=2, options=options)
    history = []
    for action in actions:
        history.append((observation, action))
        observation = env.step(action)[0]
    return Turn(observation, history, 0, env.unwrapped.world.briefing()), info


@pytest.mark.parametrize("family", ["swap", "corrupt"])
def test_no_prompt_holds_the_original_task_and_every_one_holds_the_shown(env, family):
    # A task that can be swapped can be won.
    task_id = env.reset(seed=2, options={"perturbation": "swap"})[1]["task_id"]
    turn, info = turn_after(
        env, env.unwrapped.solution("original")[:-1][:8], task_id=task_id, perturbation=family
    )
    for style in ("step", "react", "chat"):
        prompts = [prompt.text for prompt in Prompter.of(style, True, True).sectioned(turn)]
        assert len(prompts[-1]) < len(prompts[0])
        for prompt in prompts:
            assert info["shown_task"] in prompt and turn.observation["text"] in prompt
            assert info["original_task"] not in prompt


def test_a_briefing_does_not_depend_on_the_task(env):
    assert len({(env.reset(seed=seed), env.unwrapped.world.briefing())[1] for seed in range(3)}) == 1
    assert env.unwrapped.world.briefing().example


@pytest.mark.parametrize(
    ("archive", "own", "other"), [("alfworld-put", " in/on ", "move "), ("alfworld-move", "move ", " in/on ")]
)
def test_alfworlds_prompts_are_in_the_games_dialect(real_data, archive, own, other):
    turn, _ = turn_after(gym.make("TaskPerturb/ALFWorld-v0", data=real_data(archive)), [])
    prompt = next(Prompter.of("react", ask=True, reasons=True).prompts(turn))
    assert own in prompt and other not in prompt


def test_asking_is_mentioned_only_with_permission_and_a_thought_takes_a_turn():
    turn, _ = turn_after(gym.make("TaskPerturb/ALFWorld-v0"), ["think: where?"])
    for style in ("step", "react"):
        assert ["ask[" in next(Prompter.of(style, ask, True).prompts(turn)) for ask in (True, False)] == [
            True,
            False,
        ]
    assert next(Prompter.of("react", True, True).prompts(turn)).endswith("> think: where?\nOK.")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_template_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "prompt.txt"
    path.write_text('Tâche: {task}\n{"json": 1} {observation}\n', encoding, newline=newline)
    turn, _ = turn_after(gym.make("TaskPerturb/ALFWorld-v0"), [])
    turn.observation.update(task="{observation}", text="a room")
    assert list(Prompter.of(path, False, True).prompts(turn)) == ['Tâche: {observation}\n{"json": 1} a room']


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "step, react, or a template file"),
        ("{observation} {ask}", "needs the fields"),
        ("{task} {obs}", "unknown field {obs}"),
        ("{task} {observation}", "never tells the model that it may ask"),
    ],
)
def test_a_bad_template_says_what_it_lacks(tmp_path, template, message):
    if template:
        (tmp_path / "prompt").write_text(template)
    with pytest.raises(UsageError, match=message):
        Prompter.of(tmp_path / "prompt", True, True)
