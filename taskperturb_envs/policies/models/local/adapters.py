"""Put a PEFT adapter on its base model, with every one of its weights or not at all."""

from __future__ import annotations

from typing import Any

import peft

from taskperturb_envs.core.errors import UsageError

_PREFIX, _WHOLE, _TEXT = "base_model.model.", "model.language_model.", "model."


def apply_adapter(model: Any, name: str) -> Any:
    """Return the model with the named adapter, or raise unless all its weights match.

    PEFT's own loading only warns of keys that do not match, and so gives the base model.
    """
    try:
        config = peft.PeftConfig.from_pretrained(name)
        renamed = getattr(model, "_checkpoint_conversion_mapping", None)
        weights = peft.load_peft_weights(name, device="cpu", key_mapping=renamed)
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            raise ValueError(
                "it changes the model's input, and only one that changes its weights is supported"
            )
        # TRL trains a model that also sees images whole, and here its language model is loaded alone.
        if any(key.startswith(_PREFIX + _WHOLE) for key in weights) and not any(
            key.startswith(_WHOLE) for key in model.state_dict()
        ):
            weights = _for_language_model(config, weights)
        config.inference_mode = True
        adapted = peft.PeftModel(model, config)
        missing, unexpected = peft.set_peft_model_state_dict(adapted, weights)
    except Exception as error:
        raise UsageError(
            f"Cannot apply the adapter {name!r} to {type(model).__name__}: {error!r:.300}"
        ) from error
    unset = [key for key in missing if ".default" in key and "lora_" in key]
    if unexpected or unset:
        raise UsageError(
            f"The adapter {name!r} does not match {type(model).__name__}: {len(unexpected)} of its weights "
            f"have no place, and {len(unset)} are missing, such as {[*unexpected, *unset][0]}. Check "
            "base_model_name_or_path in its adapter_config.json, or merge it into the model it belongs to."
        )
    return adapted


def _for_language_model(config: Any, weights: dict[str, object]) -> dict[str, object]:
    """Rename a multimodal adapter's weights for the language model alone, and change `config` to match."""
    renamed = {
        key.replace(_WHOLE, _TEXT, 1) if key.startswith(_PREFIX + _WHOLE) else key: value
        for key, value in weights.items()
        # The other parts never see text.
        if key.startswith(_PREFIX + _WHOLE) or not key.startswith(_PREFIX + _TEXT)
    }
    if isinstance(config, peft.LoraConfig):
        if isinstance(config.target_modules, str):
            config.target_modules = {
                k.removeprefix(_PREFIX).partition(".lora_")[0] for k in renamed if ".lora_" in k
            }
        elif config.target_modules:
            config.target_modules = set(map(_shorten, config.target_modules))
        config.rank_pattern = {_shorten(key): rank for key, rank in config.rank_pattern.items()}
        config.alpha_pattern = {_shorten(key): alpha for key, alpha in config.alpha_pattern.items()}
        config.modules_to_save = config.modules_to_save and list(map(_shorten, config.modules_to_save))
    return renamed


def _shorten(module: str) -> str:
    return module.replace("language_model.", "").replace("language_model\\.", "")
