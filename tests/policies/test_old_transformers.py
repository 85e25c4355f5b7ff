"""Every Transformers that the `hf` extra allows scores a hybrid model rightly, or the model is refused."""

import pytest

from taskperturb_envs.core.errors import UsageError
from tests.policies.test_checkpoints import QWEN, SIZES, our_nll, plain_nll, transformers, with_tokenizer


@pytest.mark.parametrize(
    ("name", "settings"),
    [("Qwen3_5TextConfig", QWEN), ("Lfm2Config", SIZES | {"layer_types": ["conv", "full_attention"]})],
    ids=["linear attention", "convolution"],
)
def test_a_model_is_scored_rightly_or_refused_with_the_version(tiny_model, tmp_path, name, settings):
    if tuple(map(int, transformers.__version__.split(".")[:2])) >= (5, 15):
        pytest.skip("this Transformers scores them rightly, which test_checkpoints.py shows")
    model = transformers.AutoModelForCausalLM.from_config(getattr(transformers, name)(**settings))
    folder = with_tokenizer(model, tiny_model, tmp_path / "hybrid")
    try:
        nll = our_nll(folder)
    except UsageError as refusal:
        assert f"Transformers {transformers.__version__}. Upgrade" in str(refusal)
    else:
        assert nll == pytest.approx(plain_nll(model, folder), abs=1e-3)
