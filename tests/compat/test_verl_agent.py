"""What verl-agent's managers and its forks' rely on."""

import json

import pytest

from taskperturb_envs import DataError, EngineError, UsageError
from taskperturb_envs.compat.verl_agent import (
    build_alfworld_envs,
    build_sciworld_envs,
    build_webshop_envs,
    log_insensitivity,
)
from tests.support import need_module

RESOURCES = {"num_cpus": 0.1, "num_gpus": 0}
BUILTIN = {"data": "builtin"}


@pytest.fixture
def config(tmp_path):
    need_module("yaml", "dev")

    def write(types=(1, 2, 3, 4, 5, 6), kind="AlfredTWEnv", most=-1, **more):
        folders = {
            "data_path": "train",
            "eval_id_data_path": "valid_seen",
            "eval_ood_data_path": "valid_unseen",
        }
        content = {
            "dataset": {key: f"$ALFWORLD_DATA/json_2.1.1/{name}" for key, name in folders.items()}
            | {"num_train_games": most, "num_eval_games": most},
            "env": {"type": kind, "task_types": types},
            "general": {"training_method": "dagger"},
            "dagger": {"training": {"max_nb_steps_per_episode": 50}},
        }
        (path := tmp_path / "config_tw.yaml").write_text(json.dumps(content | more))
        return str(path)

    return write


def own(infos, key):
    return [info["taskperturb"][key] for info in infos]


def solve(envs, goal, idle):
    """Step every slot until all are done, as the trainer does."""
    solutions = envs.batch.call("solution", goal)
    steps = range(max(map(len, solutions)) + 1)
    return [envs.step([own[step] if step < len(own) else idle for own in solutions]) for step in steps]


def test_alfworld_pays_ten_once_for_the_shown_task_and_names_its_type(config):
    resources = RESOURCES | {"taskperturb": {"perturbation": "swap.action", "rate": 0.5}}
    envs = build_alfworld_envs(
        config(), 0, 2, 2, is_train=True, env_kwargs=BUILTIN, resources_per_worker=resources
    )
    texts, images, infos = envs.reset()
    assert images is None and texts[0] == texts[1] != texts[2] == texts[3]
    assert sorted(own(infos, "perturbation")) == ["none"] * 2 + ["swap.action"] * 2
    assert [text.partition("Your task is to: ")[2] for text in texts] == own(infos, "shown_task")
    assert [info["admissible_commands"] for info in infos] == envs.get_admissible_commands
    assert [info["observation_text"] for info in infos] == texts
    for info, rollout in zip(infos, envs.batch.rollouts, strict=True):
        if info["taskperturb"]["perturbation"] != "none":
            goal = rollout.episode.shown_task.goal
            named = f"pick_{goal['action']}_then_place_in_recep-{goal['object']}-none-{goal['target']}-"
            assert named in info["extra.gamefile"].lower()
    steps = solve(envs, "shown", "look")
    assert [sum(rewards) for rewards in zip(*(step[2] for step in steps), strict=True)] == [10] * 4
    assert steps[-1][3] == [info["won"] for info in steps[-1][4]] == [True] * 4


@pytest.mark.parametrize(
    ("rest", "keywords", "split", "games"),
    [
        ((RESOURCES, False, {"eval_dataset": "eval_in_distribution"}), {}, "valid_seen", 140),
        ((False, "eval_out_of_distribution"), {}, "valid_unseen", 134),
        ((False, True), {}, "valid_unseen", 134),
        ((), {"is_train": False, "unseen": False}, "valid_seen", 140),
    ],
)
def test_each_signature_finds_the_configs_games(config, real_data, monkeypatch, rest, keywords, split, games):
    monkeypatch.setenv("ALFWORLD_DATA", str(folder := real_data("alfworld")))
    envs = build_alfworld_envs(config(), 0, 1, 1, *rest, **keywords)
    (info,) = envs.reset()[2]
    assert (
        info["extra.gamefile"] == f"{folder}/json_2.1.1/{split}/{info['taskperturb']['task_id']}/game.tw-pddl"
    )
    assert len(envs.batch.task_ids) == games


def test_the_alfworld_config_chooses_types_games_and_the_perturbation(config):
    section = {**BUILTIN, "perturbation": "corrupt.blank", "validation": {"rate": 0}}
    path = config([2], most=3, taskperturb=section)
    texts, _, infos = build_alfworld_envs(path, 0, 6, 1, RESOURCES).reset()
    assert all(text.endswith("Your task is to: ") for text in texts)
    assert [task_id.partition("-")[0] for task_id in set(own(infos, "task_id"))] == [
        "look_at_obj_in_light"
    ] * 3
    assert own(build_alfworld_envs(path, 0, 1, 1, RESOURCES, False).reset()[2], "perturbation") == ["none"]


def test_what_is_not_offered_is_refused(config, tmp_path):
    with pytest.raises(UsageError, match="AlfredTWEnv"):
        build_alfworld_envs(config(kind="AlfredThorEnv"), 0, 1, 1, RESOURCES)
    with pytest.raises(UsageError, match="Unknown argument 'perturbaton'"):
        build_alfworld_envs(config(), 0, 1, 1, RESOURCES, True, BUILTIN | {"perturbaton": "swap"})
    for content in ("", "env: 1", "a: [", "\0"):
        (tmp_path / "other.yaml").write_text(content)
        with pytest.raises(DataError, match=r"other\.yaml"):
            build_alfworld_envs(tmp_path / "other.yaml", 0, 1, 1, RESOURCES)
    with pytest.raises(UsageError, match="num_products"):
        build_webshop_envs(0, 1, 1, RESOURCES, True, {"num_products": 100})
    with pytest.raises(UsageError, match="jar_path"):
        build_sciworld_envs(jar_path="own.jar")


@pytest.mark.parametrize("perturbation", [None, "swap", "corrupt.blank"])
def test_webshop_keeps_the_markers_of_its_task_and_pays_ten(perturbation):
    envs = build_webshop_envs(0, 1, 2, True, BUILTIN | {"perturbation": perturbation})
    texts, infos = envs.reset()
    assert texts[0].split(" [SEP] ")[1:3] == ["Instruction:", own(infos, "shown_task")[0]]
    assert infos[0]["available_actions"] == {"has_search_bar": True, "clickables": ["search"]}
    steps = solve(envs, "shown", "click[search]")
    assert sum(step[1][0] for step in steps) == 10
    assert [(info["won"], info["task_score"]) for info in steps[-1][3]] == [(True, 1.0)] * 2
    if perturbation != "corrupt.blank":
        offered = steps[0][3][0]["available_actions"]
        assert not offered["has_search_bar"] and offered["clickables"][:2] == ["back to search", "next >"]


def test_webshop_trains_and_validates_on_upstreams_own_splits(real_data):
    folder = real_data("webshop")
    env_kwargs = {
        "observation_mode": "text",
        "num_products": None,
        "human_goals": False,
        "file_path": str(folder / "items_shuffle_1000.json"),
        "attr_path": str(folder / "items_ins_v2_1000.json"),
    }
    train, validation = (
        build_webshop_envs(
            seed=0,
            env_num=2,
            group_n=1,
            is_train=is_train,
            env_kwargs=env_kwargs,
            resources_per_worker=RESOURCES,
        )
        for is_train in (True, False)
    )
    assert list(map(int, train.batch.task_ids)) == list(range(1500, 6910))
    assert list(map(int, validation.batch.task_ids)) == list(range(500))


def test_a_failed_engine_is_raised_and_not_counted_as_a_loss(monkeypatch):
    def fail(*_):
        raise EngineError("it died")

    envs = build_webshop_envs(env_num=2, **BUILTIN)
    envs.reset()
    monkeypatch.setattr(envs.batch.rollouts[1].env.world, "step", fail)
    with pytest.raises(EngineError, match="it died"):
        envs.step(["search[shirt]"] * 2)


@pytest.mark.parametrize(("goal", "insensitivity"), [("shown", 0), ("original", 1)])
def test_validation_logs_insensitivity_beside_the_original_episodes_success(goal, insensitivity):
    class Manager:
        envs = build_webshop_envs(0, 4, 2, False, BUILTIN | {"perturbation": "swap", "rate": 0.25})

        def success_evaluator(self, total_infos, episode_lengths):
            return {"success_rate": [steps[-1]["won"] for steps in total_infos]}

    manager = log_insensitivity(Manager())
    manager.envs.reset()
    infos = list(zip(*(step[3] for step in solve(manager.envs, goal, "click[search]")), strict=True))
    logged = manager.success_evaluator(total_infos=infos, episode_lengths=[1] * 8)
    assert {key: list(values) for key, values in logged.items()} == {
        "success_rate": [True] * 4,
        "shown_success_rate": [1 - insensitivity] * 4,
        "insensitivity (not success_rate)": [insensitivity] * 4,
        "insensitivity_n (not success_rate)": [4],
    }


def test_sciworld_shows_only_the_shown_task_and_counts_ticks_toward_its_limit():
    need_module("scienceworld", "scienceworld")
    envs = build_sciworld_envs(
        seed=0, env_num=1, group_n=2, simplifications_preset="easy", env_step_limit=10, jar_path=None,
        variations_idx=[[17, 0]], perturbation="swap",
    )  # fmt: skip
    try:
        _, infos = envs.reset()
        info = infos[0]
        assert (info["taskName"], info["task_num"], info["won"]) == ("lifespan-longest-lived", 17, False)
        assert "shortest life span" in info["task_description"]
        assert "'teleport OBJ'" in info["available_actions"] and "'agent'" in info["available_actions"]
        assert "teleport to kitchen" in envs.get_possible_actions[0]
        assert envs.get_admissible_commands == [info["available_actions"]] * 2
        solution = envs.batch.rollouts[0].env.solution()
        steps = [envs.step([action, "wait"]) for action in solution]
    finally:
        envs.close()
    assert steps[0][2] == [False, True] and steps[0][3][1]["moves"] == steps[-1][3][1]["moves"] == 11
    assert steps[-1][1:3] == ([10, 0], [True, True])
    assert [(info["won"], info["task_score"] == 100) for info in steps[-1][3]] == [
        (True, True),
        (False, False),
    ]


@pytest.mark.parametrize(
    ("asked", "perturbed"),
    [
        (None, 0),
        ({"page_format": "text_rich"}, 0),
        ({"rate": 0.25}, 1),
        ({"perturbation": "corrupt"}, 4),
        ({"paired": True}, 2),
    ],
)
def test_validation_is_unperturbed_unless_its_own_settings_ask(asked, perturbed):
    settings = {**BUILTIN, "perturbation": "swap", "rate": 0.75, "validation": asked}
    for is_train, wanted in ((True, 3), (False, perturbed)):
        infos = build_webshop_envs(0, 4, 1, {"taskperturb": settings}, is_train).reset()[1]
        assert 4 - own(infos, "perturbation").count("none") == wanted


def test_a_forks_sciworld_validation_is_told_without_is_train():
    need_module("scienceworld", "scienceworld")
    for chosen, rate in (
        ({"variations_idx": [[17, 0], [17, 100]]}, 0),
        ({"split": "dev"}, 0),
        ({"variations_idx": [[17, 0]]}, 1),
        ({"variations_idx": [[17, 100]], "group_n": 2}, 1),
        ({"split": "dev", "is_train": True}, 1),
    ):
        assert build_sciworld_envs(perturbation="swap", **chosen).batch.rate == rate
