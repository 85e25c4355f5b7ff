"""GRPO in TRL's own trainer, with a model small enough to win by chance."""

# ruff: noqa: E402
import copy
import pickle
import random
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.support import SMALL_MODEL, need_module

need_module("trl", "grpo")

import torch
import transformers
import trl

from examples.custom_world import COLOURS
from examples.grpo import tiny_model
from taskperturb_envs import diagnose
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.envs.registration import make
from taskperturb_envs.episodes.labels import demonstrate
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.extending import register_world
from taskperturb_envs.policies.models.language_model import LanguageModel
from taskperturb_envs.training.grpo import GRPOTrainer
from taskperturb_envs.training.rollouts import Experience, StepTokens
from taskperturb_envs.training.saving import DiskFull
from tests.toy import Bells
from tests.training.support import files, in_two_processes, limited_files, loaded

GROUP, LIMIT = 4, 3
PLAIN = {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0.0, "scale_rewards": "none"}
TEMPLATE = "{task} {past_actions} {observation} ask[] <action>"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    actions = [*(f"ring {colour}" for colour in COLOURS["train"]), "ask[what?]"]
    with torch.random.fork_rng(devices=[]):
        folder = tiny_model(tmp_path_factory.mktemp("tiny"), actions, COLOURS["train"])
    (folder / "prompt.txt").write_text(TEMPLATE)
    return folder


class Watched(GRPOTrainer):
    def _roll_out(self, prompts):
        rolled = super()._roll_out(prompts)
        self.played = list(zip(prompts, self._rollouts, strict=True))
        return rolled

    def _replace_tasks(self, starts, episodes, seed):
        self.sampled = [list(episode.steps) for episode in episodes]
        super()._replace_tasks(starts, episodes, seed)

    def _generate_and_score_completions(self, inputs):
        self.scored = super()._generate_and_score_completions(inputs)
        return self.scored


def make_trainer(model, out, config=(), start=None, **keywords):
    settings = {
        "max_steps": 1,
        "num_generations": GROUP,
        "per_device_train_batch_size": 8,
        "gradient_accumulation_steps": 2,
        "max_completion_length": 2,
        "logging_steps": 1,
        "use_cpu": True,
        "bf16": False,
        "disable_tqdm": True,
        "report_to": "none",
    }
    defaults = {
        "env": "belfry",
        "env_args": {"max_episode_steps": LIMIT},
        "policy_args": {"prompt": model / "prompt.txt"},
    }
    return Watched(start or model, trl.GRPOConfig(str(out), **settings | dict(config)), **defaults | keywords)


@pytest.fixture
def trainer(model, tmp_path):
    return partial(make_trainer, model, tmp_path)


def episodes(trainer):
    """Each episode of the last batch: its row, its reward, and the steps that are trained on."""
    rows = {row["prompt"]: row for row in trainer.train_dataset}
    return [(rows[key], rollout.reward, rollout.steps) for key, rollout in trainer.played]


def nll(model, step, temperature=1.0):
    prompt, reply = step
    hidden = model.model(torch.tensor([prompt + reply])).last_hidden_state[0, len(prompt) - 1 : -1]
    logits = model.lm_head(hidden) / temperature
    return torch.nn.functional.cross_entropy(logits, torch.tensor(reply), reduction="sum")


def expected_loss(model, rollouts, temperature=1.0, loss_type="dapo"):
    loss, steps = 0, [step for rollout in rollouts for step in rollout.steps]
    for index, rollout in enumerate(rollouts):
        group = rollouts[index - index % GROUP :][:GROUP]
        advantage = rollout.reward - sum(own.reward for own in group) / GROUP
        for step in rollout.steps:
            loss += (
                advantage
                * nll(model, step, temperature)
                / (len(step.completion_ids) if loss_type == "grpo" else 1)
            )
    tokens = sum(len(step.completion_ids) for step in steps)
    return loss / {"dapo": tokens, "grpo": len(steps), "dr_grpo": len(rollouts) * LIMIT * 2}[loss_type]


def assert_one_step(before, after):
    assert before.lm_head.weight.grad.abs().max() > 1e-3
    for old, new in zip(before.parameters(), after.parameters(), strict=True):
        torch.testing.assert_close(new, old - old.grad, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"loss_type": "dr_grpo"},
        {"loss_type": "grpo", "per_device_train_batch_size": 16, "gradient_accumulation_steps": 1},
    ],
    ids=["dapo", "dr_grpo", "grpo"],
)
def test_a_step_follows_the_policy_gradient_of_the_replies_alone(trainer, config):
    trainer = trainer(PLAIN | {"temperature": 0.8} | config, perturbation=["swap", "corrupt"])
    before = copy.deepcopy(trainer.model).eval()
    trainer.train()
    played = episodes(trainer)
    assert len(played) == 16 and len({len(steps) for _, _, steps in played}) > 1
    assert {reward for _, reward, _ in played} == {0, 1}
    for first in range(0, len(played), GROUP):
        group = played[first : first + GROUP]
        assert all((row, steps[0][0]) == (group[0][0], group[0][2][0][0]) for row, _, steps in group)
    rollouts = [rollout for _, rollout in trainer.played]
    expected_loss(before, rollouts, 0.8, loss_type=trainer.loss_type).backward()
    assert_one_step(before, trainer.model)


def changed_steps(trainer):
    """Return each replaced sample of the last batch: its episode, and its step as sampled and as trained."""
    return [
        (index, before, after)
        for index, (_, rollout) in enumerate(trainer.played)
        for before, after in zip(trainer.sampled[index], rollout.steps, strict=True)
        if before != after
    ]


@pytest.mark.parametrize("rate", [0.3, 1])
def test_a_share_of_the_steps_with_a_negative_advantage_is_trained_under_another_task(trainer, rate):
    trainer = trainer(
        PLAIN | {"gradient_accumulation_steps": 4}, perturbation=["none", "swap"], replace_rate=rate
    )
    start, read = copy.deepcopy(trainer.model).eval(), trainer.processing_class.decode
    trainer.train()
    negative = (trainer.scored["advantages"] < 0).tolist()
    samples = sum(len(steps) for steps, below in zip(trainer.sampled, negative, strict=True) if below)
    changed = changed_steps(trainer)
    assert samples > 10 and abs(len(changed) - rate * samples) < 1
    assert trainer.state.log_history[0]["replaced"] == pytest.approx(len(changed) / samples)
    for index, before, after in changed:
        assert negative[index] and after.completion_ids == before.completion_ids
        old, new = (read(step.prompt_ids).split() for step in (before, after))
        shown, other = old[2], new[2]
        assert other in COLOURS["train"] and other not in (shown, episodes(trainer)[index][0]["task_id"])
        # The task stands first and last, twice in each place. Between them are the past actions.
        assert [pair for pair in zip(old, new, strict=True) if len(set(pair)) > 1] == [(shown, other)] * 4
    expected_loss(start, [rollout for _, rollout in trainer.played]).backward()
    assert_one_step(start, trainer.model)


def test_old_and_reference_log_probabilities_are_of_the_replaced_prompt(trainer):
    trainer = trainer({"beta": 0.1, "num_iterations": 2}, perturbation="none", replace_rate=1)
    start = copy.deepcopy(trainer.model).eval()
    trainer.train()
    changed = {index for index, _, _ in changed_steps(trainer)}
    assert changed
    for index in changed:
        trained, sampled = (
            sum(nll(start, step).item() for step in steps)
            for steps in (trainer.played[index][1].steps, trainer.sampled[index])
        )
        for key in ("old_per_token_logps", "ref_per_token_logps"):
            assert -trainer.scored[key][index].sum() == pytest.approx(trained, abs=1e-5) != sampled


def test_a_seed_decides_a_run_and_the_global_generators_are_left_as_they_were(trainer):
    def states():
        return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002

    runs = []
    for _ in range(2):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(len(runs))
            before = states()
            # Two updates on each batch, so that the order in which TRL shuffles it matters.
            run = trainer(PLAIN | {"steps_per_generation": 4, "max_steps": 2}, replace_rate=0.3)
            assert states() == before
            run.train()
            assert states() == before
        runs.append((changed_steps(run), run.model.lm_head.weight.tolist()))
    assert runs[0] == runs[1] and runs[0][0]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """Return a model with a real tokenizer, whose prompts can be read back."""
    folder, tokenizer = (
        tmp_path_factory.mktemp("reader"),
        transformers.AutoTokenizer.from_pretrained(SMALL_MODEL),
    )
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=8192, **sizes)
    for part in (tokenizer, transformers.LlamaForCausalLM(config)):
        part.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("world", "prompt", "perturbation"),
    [("webshop", "chat", "none"), ("webshop", "paper", "corrupt.blank"), ("alfworld", "react", "swap")],
)
def test_a_real_prompt_changes_wherever_it_shows_the_task_to_one_that_is_kept(
    trainer, reader, world, prompt, perturbation
):
    keywords = {"env_args": {}, "policy_args": {"prompt": prompt}, "holdout": "task=0.5", "episodes": 12}
    trainer = trainer({}, reader, env=world, perturbation=perturbation, replace_rate=1, **keywords)
    player, start = trainer._player, next(iter(trainer._starts.values()))
    brief = start._replace(assignment=start.assignment._replace(step_limit=1))
    ((first,),) = (each.steps for each in player.play(trainer.model, [brief], 0))
    with make(world, start.draw.arguments) as env:
        actions = demonstrate(Rollout(env, start.assignment.unperturbed())).actions[:2]
    shown = start.assignment.applied.task.text
    actions = [f"think: I must {shown.lower()}", *actions]
    played = Experience(
        [StepTokens([], [7])] * 3, 0, actions, [f"Thought: {shown}\nAction: {a}" for a in actions]
    )

    def prompts(task):
        return [player.agent.prompt_for(turn) for turn in player._turns_under(task, start, played)]

    assert player._learner.prompt_ids(prompts(shown)[0]) == first.prompt_ids
    assert player.replace_tasks([(start, played)], trainer._replacements, 1, 0) == 3
    player.close()
    texts = [trainer.processing_class.decode(step.prompt_ids) for step in played.steps]
    kept = {row.assignment.original.text for row in trainer._starts.values()}
    (other,) = {task for task in kept - {start.assignment.original.text} if task in texts[0]}
    assert all(text.count(other) >= 2 for text in texts) and actions[1] in texts[2]
    assert not shown or not any(shown.lower().rstrip(".") in text.lower() for text in texts)


def test_a_sample_whose_replacement_does_not_fit_stays_as_it_was(trainer, model):
    # The prompt of "red" just fits, and every other colour is longer.
    task = "ring the red bell, only the red one"
    most = len(TEMPLATE.format(task=task, past_actions="", observation=f"Task: {task}"))
    policy_args = {"prompt": model / "prompt.txt", "max_prompt_chars": most}
    trainer = trainer(
        {"gradient_accumulation_steps": 1, "per_device_train_batch_size": 20},
        perturbation="none",
        replace_rate=1,
        policy_args=policy_args,
    )
    trainer.train()
    assert trainer.state.log_history[0]["replaced"] == 0 and not changed_steps(trainer)


def test_two_processes_with_unequal_episodes_take_the_step_of_one(model, tmp_path):
    done = in_two_processes("tests.training.test_grpo", model, tmp_path)
    assert done.returncode == 0, done.stderr
    halves = [pickle.loads((tmp_path / f"{rank}.pickle").read_bytes()) for rank in range(2)]
    assert len({sum(len(rollout.steps) for rollout in half) for half in halves}) == 2
    assert {rollout.reward for rollout in halves[0] + halves[1]} == {0, 1}
    before = loaded(model)
    expected_loss(before, halves[0] + halves[1]).backward()
    assert_one_step(before, loaded(tmp_path))


def test_only_steps_that_were_played_are_forwarded_a_few_at_a_time(trainer):
    trainer, rows = trainer(env_args={"max_episode_steps": 200}), []

    def count(layer, given):
        rows.extend([len(given[0])] * torch.is_grad_enabled())

    trainer.model.get_input_embeddings().register_forward_pre_hook(count)
    trainer.train()
    played = sum(len(steps) for _, _, steps in episodes(trainer))
    assert sum(rows) == played < 16 * 200 / 4 and max(rows) == 8
    assert trainer.state.log_history[0]["episode_steps"] == pytest.approx(played / 16)


def test_the_sampling_and_the_reference_model_score_each_reply_after_its_own_prompt(trainer):
    config = {"beta": 0.1, "num_iterations": 2, "max_steps": 2, "learning_rate": 0.05}
    trainer = trainer(config | {"epsilon": 1e-3, "gradient_accumulation_steps": 6})
    trainer.train()
    first, second, _ = trainer.state.log_history
    # All three models are the same until the first step.
    assert first["kl"] == pytest.approx(0, abs=1e-8) and first["clip_ratio/region_mean"] == 0
    assert second["kl"] > 1e-3 and second["clip_ratio/region_mean"] > 0


def test_a_full_disk_keeps_the_checkpoint_and_the_model_that_were_saved(trainer, tmp_path):
    class Filling(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **keywords):
            if state.global_step == 2:
                limit(20_000)

    config = {"max_steps": 2, "save_steps": 1, "save_total_limit": 1}
    first = trainer(config, callbacks=[Filling()])
    first.save_model()
    saved = files(tmp_path)
    with limited_files() as limit:
        for save in (first.train, first.save_model):
            with pytest.raises(DiskFull, match=r"File too large\. Free some disk space"):
                save()
    assert saved.items() <= files(tmp_path).items()
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-1"]
    second = trainer(config)
    second.train(resume_from_checkpoint=True)
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-2"]


def test_the_model_reads_what_an_hf_policy_would_and_never_the_original_task(trainer, tmp_path, monkeypatch):
    trainer = trainer(perturbation="swap")
    trainer.train()
    trainer.save_model()
    firsts = {row["task_id"]: steps[0][0] for row, _, steps in episodes(trainer)}
    for row, _, steps in episodes(trainer):
        assert row["task_id"] not in trainer.processing_class.decode(steps[0][0])

    seen, answer = [], LanguageModel._replies

    def watching(agent, asked):
        seen.extend(trainer.processing_class(f"{own.prompt}\n").input_ids for own in asked)
        return answer(agent, asked)

    monkeypatch.setattr(LanguageModel, "_replies", watching)
    diagnose(
        f"hf:{tmp_path}",
        env="belfry",
        split="train",
        perturbation="swap",
        seed=trainer.args.seed,
        env_args={"max_episode_steps": 1},
    )
    assert all(prompt in seen for prompt in firsts.values())


@pytest.mark.parametrize("world", ["alfworld", "webshop", "scienceworld"])
def test_lora_trains_on_each_world(trainer, world, tmp_path):
    import peft

    arguments = {"max_episode_steps": LIMIT}
    if world == "scienceworld":
        need_module("scienceworld", "scienceworld")
        arguments["task_types"] = "lifespan-longest-lived"
    trainer = trainer(
        {"num_generations": 8, "gradient_accumulation_steps": 1, "max_completion_length": 1},
        tiny_model(tmp_path / "start", ["ask[what?]", "look"]),
        env=world,
        env_args=arguments,
        perturbation="corrupt.blank",
        episodes=1,
        concurrency=1 if world == "scienceworld" else 3,
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"),
    )
    trainer.train()
    assert {reward for _, reward, _ in episodes(trainer)} == {0, 1}
    assert any(weight.any() for name, weight in trainer.model.named_parameters() if "lora_B" in name)


@register_world
class Halves(Bells):
    def __init__(self, split):
        super().__init__(COLOURS[split])

    def progress(self, action, goal):
        return super().progress(action.replace("ring", "touch"), goal)


@pytest.mark.parametrize(("arguments", "rewards"), [({}, {0}), ({"reward": "score"}, {0, 0.5})])
def test_half_a_goal_pays_only_if_the_score_is_asked_for(trainer, arguments, rewards):
    trainer = trainer(env="halves", perturbation="none", env_args={"max_episode_steps": LIMIT, **arguments})
    trainer.train()
    assert {reward for _, reward, _ in episodes(trainer)} == rewards


def test_no_row_and_no_swap_is_held_out(trainer):
    starts = trainer(env="alfworld", perturbation="swap", episodes=10, holdout="task=0.5")._starts.values()
    held = make("alfworld", {"split": "train", "holdout": "task=0.5", "side": "held"}).unwrapped
    assert len(starts) == 10
    for start in starts:
        env = make("alfworld", dict(start.draw.arguments))
        env.reset(
            seed=start.assignment.seed, options={"task_id": start.assignment.task_id, "perturbation": "swap"}
        )
        for goal in env.unwrapped.episode.goals:
            assert not held.holdout.holds(env.unwrapped.world.facets(start.assignment.task_id, goal))


@pytest.mark.parametrize(
    ("config", "keywords", "message"),
    [
        ({"top_p": 0.9}, {}, "cannot heed top_p"),
        ({"mask_truncated_completions": True}, {}, "mask_truncated_completions"),
        ({"temperature": 0.0}, {}, "above 0"),
        ({}, {"replace_rate": 30}, "replace_rate must be a number from 0 to 1"),
        ({"gradient_accumulation_steps": 1}, {"replace_rate": 0.3, "episodes": 1}, "all have one text"),
        ({}, {"holdout": "task", "env_args": {"side": "across"}}, "nothing may be trained on them"),
        ({}, {"policy_args": {"mode": "pick"}}, "Unknown policy argument"),
        ({}, {"episodes": 1, "perturbation": "swap"}, "4 groups, and there are only 1 rows"),
        ({}, {"perturbation": "swap.target"}, "Every task drawn was refused"),
    ],
)
def test_what_would_not_train_is_refused_at_the_start(trainer, config, keywords, message):
    with pytest.raises(UsageError, match=message):
        trainer(config, **keywords)


def test_a_chat_is_trained_with_the_models_own_replies_and_the_template_settings(trainer, model, tmp_path):
    start = shutil.copytree(model, tmp_path / "start")
    (start / "prompt.txt").write_text("{task} ask[] <action> {messages}")
    (start / "chat_template.jinja").write_text(
        "{{ opener }} {% for message in messages %}{{ message.content }} {% endfor %}"
    )
    settings = {"chat_template_kwargs": {"opener": "<action>ask[what?]</action>"}}
    trainer = trainer(settings, start, perturbation="none", policy_args={"prompt": start / "prompt.txt"})
    trainer.train()
    trainer.save_model()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    opener = tokenizer.apply_chat_template([{"role": "user", "content": ""}])["input_ids"]
    longer = [steps for _, _, steps in episodes(trainer) if len(steps) > 1]
    assert opener and longer
    for (first, reply), (second, _), *_ in longer:
        assert first[: len(opener)] == opener and second[: len(first)] == first
        said = [token for token in reply if token != tokenizer.eos_token_id]
        assert second[len(first) :][: len(said)] == said


if __name__ == "__main__":
    start, out = map(Path, sys.argv[1:])
    # Each process plays 14 episodes, so that one group is split between them.
    one_of_two = make_trainer(
        start, out, PLAIN | {"per_device_train_batch_size": 7}, perturbation=["none", "swap"], replace_rate=1
    )
    one_of_two.train()
    below = (one_of_two.scored["advantages"] < 0).nonzero().flatten().tolist()
    assert {index for index, _, _ in changed_steps(one_of_two)} == set(below)
    one_of_two.save_model()
    played = [rollout for _, rollout in one_of_two.played]
    (out / f"{one_of_two.args.process_index}.pickle").write_bytes(pickle.dumps(played))

    # If one process loses all and the other wins all, only the split group has negative advantages.
    rank, places = one_of_two.args.process_index, []
    one_of_two._player.replace_tasks = lambda worse, *rest: places.extend(place for place, _ in worse)
    one_of_two._replace_tasks(range(14), [Experience(reward=rank)] * 14, 0)
    assert places == [[12, 13], []][rank]
