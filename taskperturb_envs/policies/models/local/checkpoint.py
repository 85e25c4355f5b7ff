"""Find and load a Hugging Face checkpoint: a hub name, a folder, or a LoRA adapter in either."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import cached_file

from taskperturb_envs.core.errors import DataError, MissingExtra, NotFinite, UsageError
from taskperturb_envs.files.text import write_json
from taskperturb_envs.policies.models.backend import TrainedPrompting
from taskperturb_envs.policies.models.local.chat_templates import set_template_defaults

_ADAPTER = "adapter_config.json"
_PROMPTING, _PROMPTING_VERSION = "taskperturb_prompt.json", 1
_WEIGHTS = (".safetensors", ".bin")
_SAMPLES, _SAMPLE_BYTES = 64, 2**16


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint names a model's weights without loading them.

    `base` is set for an adapter. `version` changes when the weights do.
    """

    name: str
    version: str
    base: Checkpoint | None = None

    @classmethod
    def find(cls, name: str) -> Checkpoint:
        """Find a checkpoint by its hub name or folder, without fetching its weights."""
        name = str(Path(name).expanduser()) if name.startswith("~") else name
        try:
            adapter = _file(name, _ADAPTER)
            config = adapter or _file(name, "config.json")
            if config is None:
                raise OSError(f"it does not exist, or has no config.json or {_ADAPTER}")
            base = str(json.loads(adapter.read_bytes())["base_model_name_or_path"]) if adapter else None
        except Exception as error:
            raise UsageError(
                f"Cannot find the model {name!r}: {_first_line(error)} "
                "Give a hub name, or a folder that save_pretrained wrote."
            ) from error
        # The hub's cache keeps a file in a folder named for the commit.
        version = _fingerprint(Path(name)) if Path(name).is_dir() else config.parent.name
        if base is None:
            return cls(name, version)
        found = cls.find(base)
        return cls(name, f"{version}+{found.version}", found)

    @classmethod
    def find_to_train(cls, name: str) -> Checkpoint:
        """Find a checkpoint by its absolute path, so that an adapter finds its base from any folder."""
        return cls.find(str(path.resolve()) if (path := Path(name).expanduser()).is_dir() else name)

    def config(self) -> Any:
        return self.base.config() if self.base else self._load(transformers.AutoConfig)

    def context(self) -> int:
        return context_of(self.config())

    def prompting(self) -> TrainedPrompting | None:
        if (path := _file(self.name, _PROMPTING)) is None:
            return None
        try:
            stored = json.loads(path.read_bytes())
            if stored.pop("format_version") == _PROMPTING_VERSION and isinstance(stored["template"], str):
                return TrainedPrompting(**stored)
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise DataError(
            f"{path} is damaged, or from a later release. Restore it, or upgrade taskperturb-envs."
        )

    def tokenizer(self, template_settings: Mapping[str, object] | None = None) -> Any:
        if self.base and not _file(self.name, "tokenizer_config.json"):
            return self.base.tokenizer(template_settings)
        tokenizer = self._load(transformers.AutoTokenizer)
        set_template_defaults(tokenizer, template_settings)
        return tokenizer

    def model(self, dtype: Any, merged: bool = False, **placement: object) -> Any:
        """Load the weights.

        `merged` adds an adapter into its base's weights, for training or for another adapter.
        """
        # Layers are drawn at random before their weights are read.
        with torch.random.fork_rng(devices=[]):
            if self.base is None:
                model = self._whole_model(dtype, placement)
            else:
                try:
                    from taskperturb_envs.policies.models.local.adapters import apply_adapter
                except ImportError as error:
                    raise MissingExtra.needed_by("A LoRA adapter", "hf", error) from error
                model = apply_adapter(self.base.model(dtype, merged=True, **placement), self.name)
        if broken := next(
            (name for name, weight in model.named_parameters() if not _is_finite(weight)), None
        ):
            raise NotFinite(
                f"{self.name} has weights that are NaN or infinite in {model.dtype}, such as {broken}. "
                "Use an earlier checkpoint, or dtype=float32 if they overflow."
            )
        if self.base is None:
            return model
        return model.merge_and_unload() if merged else model.get_base_model()

    def _whole_model(self, dtype: Any, placement: Mapping[str, object]) -> Any:
        model, found = self._load(
            transformers.AutoModelForCausalLM, dtype=dtype, output_loading_info=True, **placement
        )
        if missing := sorted(found["missing_keys"]):
            raise UsageError(
                f"{self.name} lacks {len(missing)} of the weights of {type(model).__name__}, such as "
                f"{missing[0]}, so they would be random. Save it again, with any adapter merged."
            )
        return model

    def _load(self, auto_class: Any, **keywords: Any) -> Any:
        try:
            return auto_class.from_pretrained(self.name, trust_remote_code=False, **keywords)
        except Exception as error:
            raise UsageError(
                f"Cannot load {self.name!r} with {auto_class.__name__}: {_first_line(error)}"
            ) from error


def _is_finite(weight: torch.Tensor) -> bool:
    """Return whether a weight's least and greatest values are finite, which takes no copy.

    Quantised weights are not looked at.
    """
    if weight.is_meta or not weight.numel() or not weight.is_floating_point() or weight.element_size() < 2:
        return True
    return all(bound.isfinite() for bound in weight.detach().aminmax())


def context_of(config: Any) -> int:
    return int(getattr(config.get_text_config(), "max_position_embeddings", None) or sys.maxsize)


def save_prompting(folder: Path, prompting: TrainedPrompting) -> None:
    given = {name: value for name, value in prompting._asdict().items() if value is not None}
    write_json(folder / _PROMPTING, {"format_version": _PROMPTING_VERSION, "max_prompt_chars": None, **given})


def _file(name: str, filename: str) -> Path | None:
    found = cached_file(name, filename, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def _fingerprint(folder: Path) -> str:
    """Hash samples of a folder's weights, as reading them all would take as long as loading the model."""
    paths = sorted(p for p in folder.iterdir() if p.suffix in _WEIGHTS and "model" in p.name)
    if not paths:
        raise UsageError(f"{folder} holds no weights. Give a folder that a model's save_pretrained wrote.")
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            for sample in range(_SAMPLES):
                file.seek(size * sample // _SAMPLES)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:40]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."
