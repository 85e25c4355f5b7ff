"""The `hf:` back end's arithmetic, against plain forward passes."""

import json
import shutil

import numpy as np
import pytest

from taskperturb_envs import diagnose, probe
from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.policies.models.backend import Query
from tests.support import need_module, stored_rows
from tests.training import small

QUERIES = [Query("Hi.", "<action>", 1), Query("A much longer prompt, about a mug on a shelf 漢.", "> ", 2)]
ACTIONS = [["look</action>", *(f"go to shelf {n}</action>" for n in range(20))], ["take mug 1\n", "x\n"]]


def backend(folder, **arguments):
    from taskperturb_envs.policies.models.local.hf import HFBackend

    return HFBackend(str(folder), **arguments)


def never(reply):
    return False


def plain_nll(folder, query, action):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    chat = [{"role": "user", "content": query.prompt}]
    prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True) + query.lead
    ids = tokenizer(prompt + action, return_tensors="pt").input_ids
    # A space before the action is part of its first token.
    start = len(tokenizer(prompt.rstrip(" ")).input_ids)
    with torch.no_grad():
        logits = model(ids).logits[0, start - 1 : -1]
    return torch.nn.functional.cross_entropy(logits, ids[0, start:], reduction="sum").item()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_batched_scores_from_the_cache_equal_whole_passes(tiny_model, device):
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    scores = backend(tiny_model, device=device).score(QUERIES, ACTIONS)
    for query, actions, (nlls, _) in zip(QUERIES, ACTIONS, scores, strict=True):
        for index in (0, -1):
            assert nlls[index] == pytest.approx(plain_nll(tiny_model, query, actions[index]), abs=1e-2)


@pytest.mark.parametrize("temperature", [0, 10])
def test_a_race_spares_passes_and_has_the_winner_of_scoring_all(tiny_model, temperature):
    verbs, places = ("go to", "open", "examine the"), ("shelf 1", "shelf 10", "sinkbasin 2", "bed 1")
    menu = [*(f"{verb} {place}\n" for verb in verbs for place in places), "go to", "open bed 1\n"]
    queries = [Query(f"You see {n} shelves and a mug. " * n, "> ") for n in range(1, 9)]
    # The last has no bonus, so it is scored whether or not it could win.
    menus = [[*menu, "put the mug on the far shelf\n"]] * len(queries)
    bonuses = np.random.default_rng(0).gumbel(size=(len(queries), len(menu))) * temperature
    model = backend(tiny_model, device="cpu")
    raced = np.array([own.nlls for own in model.score(queries, menus, bonuses.tolist())])
    whole = np.array([own.nlls for own in model.score(queries, menus)])
    assert whole[-1, [0, 1, -3]] == pytest.approx(
        [plain_nll(tiny_model, queries[-1], menus[0][i]) for i in (0, 1, -3)], abs=1e-2
    )
    assert (raced[:, :-1] - bonuses).argmin(1).tolist() == (whole[:, :-1] - bonuses).argmin(1).tolist()
    assert raced[:, -1] == pytest.approx(whole[:, -1], abs=1e-2)
    assert (raced < whole + 1e-2).all() and (raced < whole - 1).any()


@pytest.mark.parametrize(
    "text", ["Hi > ", "A mug. " * 40 + "> ", "é漢 " * 50 + "<action>", "=" * 301, " " * 201]
)
def test_continuations_get_the_tokens_of_their_whole_texts(tiny_model, text):
    from taskperturb_envs.policies.models.local.scoring import split_at_seam

    _, tokenizer = backend(tiny_model).load()
    texts = ["take mug 1\n", "===", "  x", "漢"]
    prompt, tails = split_at_seam(tokenizer, text, texts)
    assert [prompt + tail for tail in tails] == tokenizer([text + more for more in texts]).input_ids


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_a_reply_depends_on_its_seed_and_not_on_the_batch_or_the_global_generator(tiny_model, temperature):
    import torch

    before = torch.get_rng_state()
    model = backend(tiny_model, device="cpu")
    together = model.generate(QUERIES, 6, temperature, [never] * 2)
    assert together == [model.generate([query], 6, temperature, [never])[0] for query in QUERIES]
    reseeded = model.generate([QUERIES[0]._replace(seed=9)], 6, temperature, [never])[0]
    assert (reseeded != together[0]) == bool(temperature)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_lora_adapter_is_applied(tiny_model, tmp_path):
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    with torch.random.fork_rng(devices=[]):
        config = LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
        adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), config)
    adapted.save_pretrained(tmp_path / "adapter")
    adapted.merge_and_unload().save_pretrained(shutil.copytree(tiny_model, tmp_path / "merged"))
    base, adapter, merged = (
        backend(folder).score(QUERIES[1:], ACTIONS[1:])[0].nlls
        for folder in (tiny_model, tmp_path / "adapter", tmp_path / "merged")
    )
    assert adapter == pytest.approx(merged, abs=1e-2)
    assert adapter != pytest.approx(base, abs=1e-2)


@pytest.mark.parametrize("ask", [True, False])
def test_picking_offers_the_ask_only_with_permission(tiny_model, tmp_path, monkeypatch, ask):
    from taskperturb_envs.policies.models.backend import Likelihoods
    from taskperturb_envs.policies.models.local.hf import HFBackend

    def fond_of_asking(self, queries, menus, bonuses):
        return [Likelihoods([float("ask[" not in action) for action in menu], 1) for menu in menus]

    monkeypatch.setattr(HFBackend, "score", fond_of_asking)
    arguments = {"env_args": {"max_episode_steps": 1}, "policy_args": {"mode": "pick", "ask": ask}}
    (row,) = diagnose(f"hf:{tiny_model}", perturbation="corrupt", episodes=2, **arguments)["rows"]
    # Without permission both are undefined, and any ask that was played would give the second a value.
    assert row["ask_rate"] == row["outcomes"]["asked"]["share"] == (1 if ask else None)


def test_picking_writes_webshops_query_and_then_clicks(tiny_model, tmp_path):
    arguments = {
        "env_args": {"max_episode_steps": 2},
        "policy_args": {"mode": "pick", "ask": False, "max_tokens": 4},
    }
    diagnose(f"hf:{tiny_model}", env="webshop", perturbation="none", episodes=2, out=tmp_path, **arguments)
    assert len(stored_rows(tmp_path)) == 2
    for half in (row["original"] for row in stored_rows(tmp_path)):
        search, click = half["actions"]
        assert search == f"search[{half['replies'][0].strip()}]" and click.startswith("click[")


def test_both_modes_and_any_batch_size_give_one_nll(tiny_model, tmp_path):
    nlls = []
    for mode, concurrency in (("pick", 4), ("generate", 1)):
        settings = {"mode": mode, "prompt": "react", "max_tokens": 2}
        probe(
            f"hf:{tiny_model}",
            perturbation="swap",
            episodes=2,
            policy_args=settings,
            concurrency=concurrency,
            out=tmp_path / mode,
        )
        nlls.append(
            [nll for row in stored_rows(tmp_path / mode, "probes.jsonl") for nll in row["perturbed"]["nlls"]]
        )
    assert nlls[0] == pytest.approx(nlls[1], abs=1e-2)
    assert min(nlls[0]) > 0


def test_a_prompt_that_cannot_fit_ends_the_episode_and_is_no_error(tiny_model):
    (row,) = diagnose(f"hf:{tiny_model}", perturbation="swap", episodes=2, policy_args={"max_tokens": 1000})[
        "rows"
    ]
    assert (row["pairs"], row["errors"], row["counts"]["perturbed"]["prompt_too_long"]) == (2, 0, 2)


def test_other_weights_under_the_same_name_do_not_finish_a_run(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    arguments = {"episodes": 1, "out": tmp_path / "run", "policy_args": {"max_tokens": 1000}}
    diagnose(f"hf:{folder}", **arguments)
    assert json.loads((tmp_path / "run/manifest.json").read_text())["versions"]["transformers"]
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000] + b"other" + weights.read_bytes()[5005:])
    with pytest.raises(UsageError, match="weights was"):
        diagnose(f"hf:{folder}", **arguments)


@pytest.mark.parametrize(
    ("given", "real", "other"), [("auto", "float32", "bfloat16"), ("bfloat16", "bfloat16", "auto")]
)
def test_the_real_dtype_is_recorded_and_an_earlier_releases_still_resumes(tmp_path, given, real, other):
    def run(dtype):
        settings = {"max_tokens": 255, "device": "cpu", "dtype": dtype}
        return diagnose(f"hf:{model}", env="belfry", episodes=1, out=tmp_path / "run", policy_args=settings)

    need_module("transformers", "hf")
    model, path = small.save_model(tmp_path / "model"), tmp_path / "run/manifest.json"
    first = run(given)
    manifest = json.loads(path.read_text())
    (policy,) = manifest["policies"]
    assert policy["dtype"] == real
    policy["dtype"] = given
    policy.pop("auto_dtype", None)
    path.write_text(json.dumps(manifest))
    assert run(given)["rows"] == first["rows"]
    with pytest.raises(UsageError, match="dtype was"):
        run(other)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("/no/such/folder", {}, "Cannot find the model"),
        ("{empty}", {}, "Cannot find the model"),
        ("{tiny}", {"device": "abacus"}, "auto, cpu, mps, cuda"),
        ("{tiny}", {"mode": "rank"}, "generate, pick"),
        ("{tiny}", {"timeout": 3}, "Unknown policy argument 'timeout'"),
    ],
)
def test_a_wrong_model_or_setting_fails_before_anything_is_stored(
    tiny_model, tmp_path, name, settings, message
):
    with pytest.raises(UsageError, match=message):
        diagnose(
            "hf:" + name.format(tiny=tiny_model, empty=tmp_path), policy_args=settings, out=tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()
