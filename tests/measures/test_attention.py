import json

import pytest

from taskperturb_envs import report
from taskperturb_envs.analysis import attention_shares
from taskperturb_envs.cli.main import main
from taskperturb_envs.core.errors import DataError
from taskperturb_envs.measures.attention import AttentionMeans
from tests.support import need_module, stored_rows
from tests.training import small

need_module("transformers", "hf")
import torch  # noqa: E402
import transformers  # noqa: E402

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {**SIZES, "num_key_value_heads": 2, "head_dim": 8}
ARCHITECTURES = {
    "llama": GROUPED,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "bos_token_id": 1, "eos_token_id": 2},
    "gemma2": {**GROUPED, "sliding_window": 20, "attn_logit_softcapping": 2.0},
    "gpt_oss": {**GROUPED, "sliding_window": 20, "num_local_experts": 2, "num_experts_per_tok": 1},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return small.save_model(tmp_path_factory.mktemp("model"), max_position_embeddings=2048)


@pytest.fixture(scope="module")
def tokenizer(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_shares_equal_those_of_the_full_matrices_which_are_never_built(tokenizer, architecture, monkeypatch):
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer), initializer_range=0.4, **ARCHITECTURES[architecture]
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config).train()
    kernel, row = model.config._attn_implementation, small.row("mug", "pen", ["go to shelf 2"] * 70)
    softmax, queries = torch.nn.functional.softmax, []

    def watched(scores, *more, **keywords):
        queries.append(scores.shape[-2] if scores.ndim == 4 else 0)
        return softmax(scores, *more, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.functional, "softmax", watched)
        (found,) = attention_shares(model, [row], tokenizer)
    assert max(queries) == 128
    assert model.training and model.config._attn_implementation == kernel

    # <s> task [fetch mug] [280 of history] see [shelf] answer in <action>, and the reply <action> take mug.
    places = {"task": slice(2, 4), "history": slice(4, 284), "observation": slice(285, 286)}
    places["format"] = slice(286, 289)
    model.eval().set_attn_implementation("eager")
    ids = tokenizer(row["prompt"] + "<action>take", return_tensors="pt").input_ids
    full = torch.cat(model(ids, output_attentions=True).attentions)[:, :, -2:].mean((1, 2))
    assert found["tokens"] == {
        "task": 2,
        "observation": 1,
        "history": 280,
        "actions": 0,
        "format": 3,
        "rest": 5,
    }
    for part, where in places.items():
        assert found["share"][part] == pytest.approx(full[:, where].sum(1).tolist(), rel=2e-3, abs=1e-6)
        assert found["per_token"][part] == pytest.approx(full[:, where].mean(1).tolist(), rel=2e-3, abs=1e-6)
    assert list(map(sum, zip(*found["share"].values(), strict=True))) == pytest.approx([1, 1], abs=1e-4)


def test_parts_are_found_inside_a_chat_template_that_trims_the_prompt(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = "room room {{ messages[0].content | trim }} it "
    row = small.row("mug", "pen")
    row["prompt"] = "\n\n\n\n\n\n" + row["prompt"]
    row["sections"] = [s | {"start": s["start"] + 6, "end": s["end"] + 6} for s in row["sections"]]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    (found,) = attention_shares(model, [row], tokenizer)
    ids = tokenizer("room room task fetch mug see shelf answer in <action> it <action> take").input_ids[1:]
    full = torch.cat(model(torch.tensor([ids]), output_attentions=True).attentions)[:, :, -2:].mean((1, 2))
    assert found["share"]["task"] == pytest.approx(full[:, 3:5].sum(1).tolist(), rel=1e-3)
    assert (found["share"]["history"], found["per_token"]["history"]) == ([0, 0], None)


def test_a_checkpoint_is_taken_by_name_and_rows_need_their_sections(folder):
    rows = small.rows()[:2]
    assert [row["task_id"] for row in attention_shares(folder, rows)] == [row["task_id"] for row in rows]
    del rows[1]["sections"]
    with pytest.raises(DataError, match=r"Example 2 needs .* sections"):
        attention_shares(folder, rows)


def test_examples_that_mark_no_actions_or_format_keep_them_in_the_rest_even_among_others(folder):
    row = small.row("mug", "pen")
    stored = row | {"sections": [s for s in row["sections"] if s["part"] != "format"]}
    new, old = attention_shares(folder, [row, stored])
    assert new["share"]["format"][0] > 0 and list(old["share"]) == ["task", "observation", "history", "rest"]
    means = AttentionMeans()
    means.add("a", new)
    assert list(means.result()["parts"]) == list(new["share"])
    means.add("b", old)
    parts = means.result()["parts"]
    assert "format" not in parts
    assert parts["rest"]["share"] == pytest.approx(sum(old["share"]["rest"]) / 2, abs=1e-4)


def test_a_probe_stores_summarises_and_plots_attention(folder, tmp_path, capsys):
    (tmp_path / "prompt.txt").write_text(small.TEMPLATE)
    settings = {"prompt": tmp_path / "prompt.txt", "ask": "false", "max_tokens": 2}
    command = ["probe", "--perturbation", "swap", "--episodes", "3", "--attention", "--policy", "random"]
    assert main(command) == 2
    command += [f"--policy=hf:{folder}", *(f"--policy-arg={key}={value}" for key, value in settings.items())]
    assert main([*command, "--out", str(tmp_path / "run")]) == 0
    assert "per token" in capsys.readouterr().out
    chance, model = report(tmp_path / "run")["rows"]
    assert "attention" not in chance and not model["errors"]
    shares = [
        sum(attention["share"]["task"]) / 2
        for pair in stored_rows(tmp_path / "run", "probes.jsonl")
        for step, attention in zip(pair["steps"], pair["original"].get("attention", ()), strict=False)
        if step["decisive"] and not step["diverged"]
    ]
    (entry,) = (e for e in model["attention"] if (e["group"], e["half"]) == ("decisive", "original"))
    assert entry["actions"] == len(shares) == 3
    assert entry["parts"]["task"]["share"] == pytest.approx(sum(shares) / 3)
    assert (tmp_path / "run/figures/attention-1.svg").read_text() in (
        tmp_path / "run/report.html"
    ).read_text()
    assert json.loads((tmp_path / "run/summary.json").read_text())["rows"][1] == model
