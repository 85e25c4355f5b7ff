"""A checkpoint is loaded whole and scores rightly, or the run does not begin."""

import shutil

import pytest

from taskperturb_envs import diagnose, probe
from taskperturb_envs.core.errors import NotFinite, UsageError
from taskperturb_envs.policies.models.backend import Query
from tests.support import need_module
from tests.training import small

need_module("peft", "hf")
import peft  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402

from taskperturb_envs.policies.models.local import (  # noqa: E402
    devices,
    scoring,
)
from taskperturb_envs.policies.models.local.hf import HFBackend  # noqa: E402

SIZES = {
    "vocab_size": 49152,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
}
QWEN = {
    **SIZES,
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 16,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
BRIEF = {"episodes": 1, "policy_args": {"max_tokens": 2}}


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def base(tmp_path):
    return small.save_model(tmp_path / "base")


def with_tokenizer(model, source, folder):
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    (folder / "chat_template.jinja").unlink()
    return folder


def plain_nll(model, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer("fetch mug\ntake pen 1", return_tensors="pt").input_ids
    start = len(tokenizer("fetch mug\n").input_ids)
    with torch.no_grad():
        logits = model.eval()(input_ids=ids).logits[0, start - 1 : -1]
    return torch.nn.functional.cross_entropy(logits, ids[0, start:], reduction="sum").item()


def our_nll(folder):
    return HFBackend(str(folder), device="cpu").score([Query("fetch mug")], [["take pen 1"]])[0].nlls[0]


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": "all-linear"},
        {"target_modules": ["q_proj", "in_proj_qkv"], "modules_to_save": ["lm_head"]},
        {
            "target_modules": r"model\.language_model\..*(up|down)_proj",
            "alpha_pattern": {"model.language_model.layers.0.mlp.up_proj": 64},
        },
    ],
)
def test_a_lora_of_the_whole_qwen_3_5_as_trl_trains_it_is_applied(tiny_model, tmp_path, settings):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    whole = transformers.Qwen3_5ForConditionalGeneration
    folder = with_tokenizer(
        whole(transformers.Qwen3_5Config(text_config=QWEN, vision_config=vision)),
        tiny_model,
        tmp_path / "qwen",
    )
    adapted = peft.get_peft_model(
        whole.from_pretrained(folder), peft.LoraConfig(init_lora_weights=False, **settings)
    )
    adapted.save_pretrained(tmp_path / "adapter")
    assert any(".language_model." in key for key in load_file(tmp_path / "adapter/adapter_model.safetensors"))
    assert our_nll(tmp_path / "adapter") == pytest.approx(plain_nll(adapted, folder), abs=1e-3)
    assert our_nll(tmp_path / "adapter") != pytest.approx(our_nll(folder), abs=1e-2)


DAMAGE = {
    "renamed": lambda weights: {key.replace("layers", "blocks"): own for key, own in weights.items()},
    "partial": lambda weights: {key: own for key, own in weights.items() if "layers.1" not in key},
    "NaN": lambda weights: {
        key: own * float("nan") if "layers.1" in key else own for key, own in weights.items()
    },
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("adapter", [True, False])
def test_weights_that_are_misnamed_missing_or_nan_fail_before_anything_is_stored(
    base, tmp_path, adapter, damage
):
    folder = tmp_path / "model"
    if adapter:
        model = transformers.AutoModelForCausalLM.from_pretrained(base)
        peft.get_peft_model(model, peft.LoraConfig()).save_pretrained(folder)
    else:
        shutil.copytree(base, folder)
    (path,) = folder.glob("*.safetensors")
    save_file(
        {key: own.clone() for key, own in DAMAGE[damage](load_file(path)).items()}, path, {"format": "pt"}
    )
    error, message = (NotFinite, "NaN") if damage == "NaN" else (UsageError, "does not match|would be random")
    with pytest.raises(error, match=message):
        diagnose(f"hf:{folder}", out=tmp_path / "run", **BRIEF)
    assert not (tmp_path / "run").exists()


def test_an_adapter_that_would_be_left_off_is_refused(base, tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    peft.get_peft_model(model, config).save_pretrained(tmp_path / "adapter")
    with pytest.raises(UsageError, match="changes the model's input"):
        diagnose(f"hf:{tmp_path / 'adapter'}", **BRIEF)


def test_logits_that_overflow_are_an_error_and_no_reply(base):
    backend = HFBackend(str(base), device="cpu")
    backend.load()[0].model.norm.weight.data.fill_(3e38)
    with pytest.raises(NotFinite):
        backend.generate([Query("fetch mug")], 2, 0, [lambda reply: False])


@pytest.mark.parametrize(
    "config",
    [
        lambda: transformers.Qwen3_5TextConfig(**QWEN),
        lambda: transformers.Lfm2Config(**SIZES, layer_types=["conv", "full_attention"]),
    ],
    ids=["Qwen3.5", "LFM2"],
)
def test_a_hybrid_model_scores_as_a_plain_pass_does(tiny_model, tmp_path, config):
    model = transformers.AutoModelForCausalLM.from_config(config())
    folder = with_tokenizer(model, tiny_model, tmp_path / "hybrid")
    assert our_nll(folder) == pytest.approx(plain_nll(model, folder), abs=1e-3)


def test_a_cache_that_scores_wrongly_stops_a_probe_at_its_start(tiny_model, tmp_path, monkeypatch):
    right = scoring.run_races

    def from_another_prompt(model, along, races):
        right(model, lambda rows, tails: along([0] * len(rows), tails), races)

    monkeypatch.setattr(scoring, "run_races", from_another_prompt)
    with pytest.raises(UsageError, match="nats off a plain forward pass"):
        probe(f"hf:{tiny_model}", out=tmp_path / "run", **BRIEF)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("device", "workers", "expected"),
    [
        ("auto", 6, [[0], [1], [2], [3], [0], [1]]),
        ("auto", 1, [[0]]),
        ("all", 1, [[0, 1, 2, 3]]),
        ("all", 2, [[0, 2], [1, 3]]),
        ("all", 5, [[0], [1], [2], [3], [0]]),
    ],
)
def test_local_workers_share_out_four_pretended_gpus(monkeypatch, device, workers, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (100, 100))
    monkeypatch.setenv("TASKPERTURB_WORKERS", str(workers))
    for worker, gpus in enumerate(expected):
        monkeypatch.setenv("TASKPERTURB_WORKER", str(worker))
        placement = devices.place(device)
        assert list(placement.loading_arguments().get("max_memory", [placement.device.index])) == gpus
