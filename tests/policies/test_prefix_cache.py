"""A model computes only what is new, and gives what plain forward passes give."""

import random
from contextlib import contextmanager

import pytest
from packaging.version import Version

from taskperturb_envs.policies.models.backend import Query
from taskperturb_envs.policies.models.local.tokens import Exchange
from taskperturb_envs.policies.models.prompting.prompts import Prompt
from tests.support import need_module
from tests.training import small

need_module("transformers", "hf")
import torch  # noqa: E402
import transformers  # noqa: E402

from taskperturb_envs.policies.models.local import prefix_cache  # noqa: E402
from taskperturb_envs.policies.models.local.attention import measure_attention  # noqa: E402
from taskperturb_envs.policies.models.local.hf import HFBackend  # noqa: E402

SIZES = {
    "vocab_size": 5 + len(small.WORDS),
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LINEAR = {"key_head_dim": 8, "value_head_dim": 8, "num_key_heads": 2, "num_value_heads": 2}
KEPT = {"llama": {}, "qwen3": {"head_dim": 8}, "gpt2": {}}
RECOMPUTED = {
    "mistral": {"sliding_window": 8},
    "gemma3_text": {
        "sliding_window": 8,
        "head_dim": 8,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16}
    | {f"linear_{name}": size for name, size in LINEAR.items()},
    "mamba": {"state_size": 4},
    "bloom": {},
}
MENU = ["take mug 1", "take mug 2", "take pen", "go to shelf 1", "it"]


def saved(folder, kind="llama", **settings):
    config = transformers.AutoConfig.for_model(kind, **SIZES | (KEPT | RECOMPUTED).get(kind, {}) | settings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(small.save_model(folder))
    return HFBackend(str(folder), device="cpu")


def words(rng, count):
    return "".join(f"{word} " for word in rng.choices(small.WORDS, k=count))


def batches(steps):
    """Transcripts that grow, are cut back, repeat one another and sit batches out."""
    rng = random.Random(0)
    texts = [words(rng, 20)] * 5
    for _ in range(steps):
        for row, text in enumerate(texts):
            kept = rng.choice([text, text, rng.choice(texts), text[: text.index(" ", len(text) // 2) + 1]])
            texts[row] = kept + words(rng, rng.choice([0, 1, 3, 40]))
        yield [Query(text, seed=rng.randrange(99)) for text in rng.sample(texts, rng.randint(2, 5))]


@torch.inference_mode()
def plain_reply(backend, query, most, temperature):
    model, tokenizer = backend.load()
    ids, reply, generator = tokenizer(query.prompt).input_ids, [], torch.Generator().manual_seed(query.seed)
    while len(reply) < most and 2 not in reply:
        logits = model(torch.tensor([ids + reply]), use_cache=False).logits[0, -1]
        noise = torch.empty_like(logits).exponential_(generator=generator).log()
        reply.append(int((logits - temperature * noise).argmax()))
    return tokenizer.decode([token for token in reply if token != 2])


@torch.inference_mode()
def plain_nll(backend, query, action):
    model, tokenizer = backend.load()
    ids, length = torch.tensor(tokenizer(query.prompt + action).input_ids), len(action.split())
    logits = model(ids[None], use_cache=False).logits[0, -length - 1 : -1]
    return torch.nn.functional.cross_entropy(logits, ids[-length:], reduction="sum").item()


def replies(backend, queries, most=4, temperature=1.0):
    return [
        one.text for one in backend.generate(queries, most, temperature, [lambda _: False] * len(queries))
    ]


def assert_plain(backend, steps, scores=True):
    for queries in batches(steps):
        assert replies(backend, queries) == [plain_reply(backend, query, 4, 1.0) for query in queries]
        for query, (nlls, _) in zip(
            queries, backend.score(queries, [MENU] * len(queries)) if scores else (), strict=scores
        ):
            assert nlls == pytest.approx([plain_nll(backend, query, action) for action in MENU], abs=1e-3)


@contextmanager
def counting(model):
    counts = []
    with model.get_input_embeddings().register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel())):
        yield counts


@pytest.mark.parametrize("kind", KEPT)
def test_attention_is_that_of_a_whole_pass_and_computes_only_what_is_new(tmp_path, kind):
    backend = saved(tmp_path, kind)
    model, tokenizer = backend.load()
    rows = [small.row("mug", "pen", ["go to shelf 2"] * steps) for steps in (30, 31)]
    asked = [(Prompt(row["prompt"], row["sections"]), Exchange.of(row)) for row in rows]
    found = backend.attention(asked[:1])
    with counting(model) as counts:
        found += backend.attention(asked[1:])
    assert sum(counts) < 20
    for cached, whole in zip(found, measure_attention(model, tokenizer, asked), strict=True):
        for part, layers in whole["share"].items():
            assert cached["share"][part] == pytest.approx(layers, abs=1e-4)


@pytest.mark.parametrize("kind", KEPT | RECOMPUTED)
def test_replies_and_scores_are_those_of_plain_passes_whatever_came_before(tmp_path, kind, caplog):
    backend = saved(tmp_path, kind)
    # The opening check refuses to score with these.
    refused = (
        ("mamba", "lfm2", "qwen3_5_text")
        if Version(transformers.__version__) < Version("5.15")
        else ("mamba",)
    )
    assert_plain(backend, 8 if kind == "llama" else 2, scores=kind not in refused)
    assert (backend._cache is not None) == (kind in KEPT)
    assert "computed whole" not in caplog.text


def test_keys_that_depend_on_the_length_of_the_text_are_not_kept(tmp_path):
    factors = {"short_factor": [1.0] * 4, "long_factor": [8.0] * 4, "original_max_position_embeddings": 64}
    backend = saved(tmp_path, rope_parameters={"rope_type": "longrope", "factor": 32.0, **factors})
    for query in (Query("fetch mug " * 20), Query("fetch mug " * 40)):
        (nll,) = backend.score([query], [["take pen"]])[0].nlls
        assert nll == pytest.approx(plain_nll(backend, query, "take pen"), abs=1e-3)


def test_long_replies_that_end_at_different_times_are_those_of_plain_passes(tmp_path):
    backend, queries = saved(tmp_path), [Query("fetch mug " * n, seed=n) for n in range(1, 7)]
    backend.load()[0].generation_config.eos_token_id = None
    lengths = [3, 70, 1, 9, 3, 68]
    stops = [lambda reply, n=n: len(reply.split()) >= n for n in lengths]
    together = backend.generate(queries, 80, 1.0, stops)
    assert [one.reply_tokens for one in together] == lengths
    backend._cache = None
    assert together == backend.generate(queries, 80, 1.0, stops)


def test_only_what_is_new_is_computed_and_a_shared_beginning_once(tmp_path):
    backend, rules = saved(tmp_path), "go to shelf " * 30
    first = [Query(f"{rules}{thing} ") for thing in small.THINGS]
    second = [Query(f"{query.prompt}see room 1 ") for query in first]
    with counting(backend.load()[0]) as counts:
        replies(backend, first, most=1)
        # The opening check has left the start token in the cache.
        assert sum(counts) == 90 + 4
        counts.clear()
        replies(backend, second, most=1)
        assert counts == [4 * 3]
        counts.clear()
        backend.score(second[:1], [MENU])
        # The prompt's last two tokens, and each different beginning of an action.
        assert sum(counts) == 2 + len(["take", "take mug", "go", "go to", "go to shelf"])


def test_memory_is_bounded_and_a_batch_beyond_it_is_computed_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(prefix_cache, "MOST_BYTES", most := 260 * 256)
    backend, rng = saved(tmp_path), random.Random(1)
    for rows in (1, 2, 2, 3, 1, 2):
        queries = [Query(words(rng, 100)) for _ in range(rows)]
        assert replies(backend, queries) == [plain_reply(backend, query, 4, 1.0) for query in queries]
    assert_plain(backend, 6)
    assert most // 2 < sum(pool[:, 1:].nbytes for pair in backend._cache._pools for pool in pair) <= most


def test_a_pass_that_fails_leaves_nothing_wrong_behind(tmp_path):
    def fail(*_):
        raise torch.OutOfMemoryError

    backend = saved(tmp_path)
    with backend.load()[0].model.layers[0].register_forward_hook(fail), pytest.raises(torch.OutOfMemoryError):
        replies(backend, next(batches(1)))
    assert_plain(backend, 1)


def test_no_cache_outlives_an_update_of_lent_weights(tmp_path):
    backend, model = saved(tmp_path), transformers.AutoModelForCausalLM.from_pretrained(tmp_path).train()
    for _ in range(2):
        with backend.using(model):
            assert_plain(backend, 1)
            assert backend._cache
        assert model.training
        model.model.layers[0].self_attn.v_proj.weight.data.neg_()


def test_a_model_that_is_wrong_from_a_kept_cache_is_computed_whole(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(prefix_cache, "positions", torch.zeros_like)
    assert_plain(saved(tmp_path), 1)
    assert "computed whole" in caplog.text


@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_half_precision_does_not_round_the_logits(tmp_path, kind):
    saved(tmp_path, kind)
    backend, query = HFBackend(str(tmp_path), "cpu", "bfloat16"), Query("fetch mug ")
    model, tokenizer = backend.load()
    backend.score([query], [["pen"]])
    model.lm_head.weight.data.mul_(16)
    hidden = []
    with model.model.norm.register_forward_hook(lambda *passed: hidden.append(passed[2][0, -1])):
        (nll,) = backend.score([query], [["pen"]])[0].nlls
    exact = (model.lm_head.weight.data.double() @ hidden[-1].double()).log_softmax(0)
    assert nll == pytest.approx(-exact[tokenizer.convert_tokens_to_ids("pen")].item(), abs=1e-4)
