"""Replacing tasks in verl's own DataProto, laid out as verl-agent's trainer lays it out."""

# ruff: noqa: E402
import copy
import re
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import SMALL_MODEL, need_module

need_module("verl", "train")

import torch
import transformers
from verl import DataProto
from verl.utils.torch_functional import get_response_mask, tokenize_and_postprocess_data

from taskperturb_envs import UsageError
from taskperturb_envs.compat.verl_agent import build_webshop_envs, replace_tasks
from taskperturb_envs.envs.registration import make

TASKS = ["put a mug in shelf.", "put a very old alarmclock in shelf."]
REPLY = "<think>I must put a mug in shelf.</think><action>look</action><|im_end|>"


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(SMALL_MODEL, pad_token="<|endoftext|>")


def make_proto(tokenizer, prompts, advantages, width=400, replies=(REPLY,), reply_width=80):
    """Lay rows out with verl's own functions. Every second of `replies` is an observation."""
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    rows = [tokenize_and_postprocess_data(text, tokenizer, width, tokenizer.pad_token_id) for text in texts]
    ids, mask = map(torch.cat, zip(*rows, strict=True))
    turns = [tokenizer.encode(reply, add_special_tokens=False) for reply in replies]
    said = [token for turn in turns for token in turn]
    written = [1 - number % 2 for number, turn in enumerate(turns) for _ in turn]
    padding = reply_width - len(said)
    responses = torch.tensor([said + [tokenizer.pad_token_id] * padding] * len(rows))
    written = torch.tensor([written + [0] * padding] * len(rows))
    response_mask = get_response_mask(responses, tokenizer.eos_token_id)
    positions = (mask.cumsum(-1) - 1).clamp(min=0)
    scores = torch.zeros(responses.shape)
    scores[:, len(said) - 1] = 10
    tensors = {
        "prompts": ids,
        "responses": responses,
        "input_ids": torch.cat([ids, responses], 1),
        "attention_mask": torch.cat([mask, response_mask], 1),
        "position_ids": torch.cat([positions, positions[:, -1:] + torch.arange(1, reply_width + 1)], 1),
        "response_mask": response_mask,
        "token_level_scores": scores,
        "step_rewards": torch.tensor(advantages),
        **dict.fromkeys(("advantages", "returns"), torch.tensor(advantages)[:, None] * written),
        **dict.fromkeys(("old_log_probs", "ref_log_prob"), torch.zeros(responses.shape)),
    }
    if len(replies) > 1:
        tensors["loss_mask"] = torch.cat([torch.zeros_like(mask), written], 1)
    tokens = tensors["attention_mask"].sum(-1).tolist()
    return DataProto.from_dict(tensors, meta_info={"global_token_num": tokens})


def assert_replaced_as(batch, wanted):
    assert set(wanted.batch.keys()) - set(batch.batch.keys()) == {"old_log_probs", "ref_log_prob"}
    for key, tensor in batch.batch.items():
        assert torch.equal(tensor, wanted.batch[key]), key
    assert batch.meta_info == wanted.meta_info


def prompts_of(batch, tokenizer):
    return tokenizer.batch_decode(batch.batch["prompts"], skip_special_tokens=True)


def prompt(task):
    return f"Your task is to: {task}\nObservation 1: {task} Action 1: think: {task[:-1]}, so look"


@pytest.mark.parametrize("order", [1, -1], ids=["longer", "shorter"])
def test_a_row_is_what_verl_would_have_made_of_the_other_task(tokenizer, order):
    old, new = map(prompt, TASKS[::order])
    batch = make_proto(tokenizer, [old] * 3, [-1.0, 0.0, 2.0])
    metrics = replace_tasks(batch, tokenizer, TASKS, seed=0, rate=1)
    assert_replaced_as(batch, make_proto(tokenizer, [new, old, old], [-1.0, 0.0, 2.0]))
    assert metrics["taskperturb/replaced_rows"] == metrics["taskperturb/negative_rows"] == 1


@pytest.mark.parametrize("order", [1, -1], ids=["longer", "shorter"])
def test_a_row_of_several_turns_changes_its_observations_and_keeps_each_replys_values(tokenizer, order):
    def episode(task):
        replies = ["put a mug in shelf.", f"\nInstruction: {task} [SEP] Search\n", REPLY]
        return make_proto(tokenizer, [prompt(task)], [-0.5], 100, replies, 100)

    batch, wanted = map(episode, TASKS[::order])
    replace_tasks(batch, tokenizer, TASKS, seed=0, rate=1)
    assert_replaced_as(batch, wanted)


def test_a_row_that_would_not_fit_or_states_no_task_gives_its_place_to_another(tokenizer):
    prompts = [prompt(TASKS[0]) + " and more" * 10, "Your task is to: ", prompt(TASKS[0])]
    width = make_proto(tokenizer, prompts, [-1.0] * 3).batch["attention_mask"][0, :400].sum().item()
    wanted = make_proto(tokenizer, [*prompts[:2], prompt(TASKS[1])], [-1.0] * 3, width)
    for seed, rate in enumerate([1 / 3] * 4 + [1]):
        batch = make_proto(tokenizer, prompts, [-1.0] * 3, width)
        metrics = replace_tasks(batch, tokenizer, TASKS, seed=seed, rate=rate)
        assert_replaced_as(batch, wanted)
    assert metrics["taskperturb/too_long_rows"] == metrics["taskperturb/no_task_rows"] == 1


def test_the_seed_alone_decides_the_draws_and_a_rate_of_0_changes_nothing(tokenizer):
    start = make_proto(tokenizer, [prompt(TASKS[0])] * 30, [-1.0] * 20 + [1.0] * 10)
    batches = [copy.deepcopy(start) for _ in range(4)]
    for batch, (seed, rate) in zip(batches, [(1, 0.3), (1, 0.3), (2, 0.3), (1, 0)], strict=True):
        replace_tasks(batch, tokenizer, TASKS, seed=seed, rate=rate)
    first, again, other, _ = ([TASKS[1] in text for text in prompts_of(each, tokenizer)] for each in batches)
    assert first == again != other and sum(first[:20]) == sum(first) == sum(other) == 6
    assert (batches[-1].batch == start.batch).all()


def shop(**settings):
    return build_webshop_envs(0, 4, 1, data="builtin", **settings)


def test_the_manuals_diff_trains_on_kept_tasks_with_log_probabilities_of_the_new_prompts(tokenizer):
    side = {"holdout": "task=0.5", "side": "kept"}
    envs = shop(perturbation="swap", rate=0.5, **side)
    envs.batch.task_ids = envs.batch.task_ids[:300]
    # Dynamic sampling puts the rows of several resets in one batch.
    pages, infos = (sum(part, []) for part in zip(*(envs.reset() for _ in range(5)), strict=True))  # noqa: RUF017
    infos = [info["taskperturb"] for info in infos]
    prompts = [
        f"Your task is to: {info['shown_task']}.\n{page}" for info, page in zip(infos, pages, strict=True)
    ]
    batch, metrics = make_proto(tokenizer, prompts, [-1.0] * 20), {}

    def scores(key, sign):
        return lambda batch: DataProto.from_dict(
            {key: sign * batch.batch["input_ids"].sum(-1, keepdim=True) * batch.batch["response_mask"]}
        )

    trainer = SimpleNamespace(
        tokenizer=tokenizer,
        envs=SimpleNamespace(envs=envs),
        global_steps=1,
        use_reference_policy=True,
        ref_in_actor=False,
        actor_rollout_wg=SimpleNamespace(compute_log_prob=scores("old_log_probs", 1)),
        ref_policy_wg=SimpleNamespace(compute_ref_log_prob=scores("ref_log_prob", -1)),
    )
    page = (Path(__file__).parents[2] / "docs/how-to/verl-agent.md").read_text(encoding="utf-8")
    added = textwrap.dedent("\n".join(re.findall(r"^\+( {24}.*)", page, re.MULTILINE)))
    exec(added, {"self": trainer, "batch": batch, "metrics": metrics})
    sums = batch.batch["input_ids"].sum(-1)
    assert torch.equal(batch.batch["old_log_probs"][:, 0], sums)
    assert torch.equal(batch.batch["ref_log_prob"][:, 0], -sums)

    def unpriced(task):
        return task.partition(", and price")[0]

    with make("webshop", {"data": "builtin", "split": "train", **side}) as env:
        kept = {
            unpriced(env.settle(0, each).original.text) for each in filter(env.admits, envs.batch.task_ids)
        }
    assert {unpriced(task) for task in envs.replacement_tasks()._meanings} == kept and len(kept) < 250
    changed = 0
    for text, before, info in zip(prompts_of(batch, tokenizer), prompts, infos, strict=True):
        if (task := re.search(r"Your task is to: (.*)\.\n", text)[1]) != info["shown_task"]:
            changed += 1
            assert before.replace(info["shown_task"], task) in text and text.count(task) == 2
            assert unpriced(task) in kept - {unpriced(info["original_task"])}
    assert changed == metrics["taskperturb/replaced_rows"] == 6


def test_a_blank_task_is_counted_and_left(tokenizer):
    envs = shop(perturbation="corrupt.blank")
    batch = make_proto(tokenizer, envs.reset()[0], [-1.0] * 4)
    assert replace_tasks(batch, tokenizer, envs, seed=0)["taskperturb/no_task_rows"] == 4


def test_what_would_train_on_the_wrong_thing_is_refused(tokenizer):
    batch = make_proto(tokenizer, [prompt(TASKS[0])], [-1.0])
    images = copy.deepcopy(batch)
    images.batch["position_ids"] = images.batch["position_ids"][:, None].repeat(1, 4, 1)
    for given, tasks, rate, message in [
        (batch, shop(is_train=False), 1, "validation tasks"),
        (batch, ["boil water", "melt ice"], 1, "No prompt with a negative advantage states"),
        (batch, SimpleNamespace(envs=None), 1, "two or more training tasks"),
        (batch, TASKS, 30, "from 0 to 1"),
        (batch.select(["input_ids", "prompts"]), TASKS, 1, "after compute_advantage"),
        ({}, TASKS, 1, "takes verl's DataProto"),
        (images, TASKS, 1, "Only text models"),
    ]:
        with pytest.raises(UsageError, match=message):
            replace_tasks(given, tokenizer, tasks, seed=0, rate=rate)
    with pytest.raises(UsageError, match="nothing may be trained on them"):
        shop(holdout="task", side="across")
