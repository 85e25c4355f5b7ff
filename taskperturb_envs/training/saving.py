"""Save so that a full disk gives a message, and costs nothing that was saved before."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from transformers.trainer_utils import rotate_checkpoints

from taskperturb_envs.core.errors import TaskPerturbError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Safetensors and Tokenizers give the system's number only in their text, and torch.save gives none.
_NUMBER = re.compile(r"\(os error (\d+)\)")
_CUT_SHORT = re.compile(r"PytorchStreamWriter failed writing|unexpected pos \d+ vs \d+|iostream error")


class DiskFull(TaskPerturbError, OSError):
    """A file did not fit on its disk, in a quota, or under a limit on its size."""


@contextmanager
def explain_full_disk(folder: str | os.PathLike[str], advice: str) -> Iterator[None]:
    """Raise `DiskFull` in place of each library's own error for a full disk."""
    try:
        yield
    except TaskPerturbError:
        raise
    except Exception as error:
        number = int(found[1]) if (found := _NUMBER.search(str(error))) else getattr(error, "errno", None)
        if number not in _NO_ROOM and not _CUT_SHORT.search(str(error)):
            raise
        cause = os.strerror(number) if number else "A write was cut short"
        raise DiskFull(
            f"Cannot save in {folder}: {cause}. Free some disk space, or raise the quota or the limit on a "
            f"file's size. {advice}"
        ) from error


class WholeSaves:
    """With this mixin, a trainer's failed save leaves the earlier ones, and no part of itself."""

    args: Any
    state: Any

    def finish_checkpoint(self, folder: Path) -> None:
        """Write whatever else a checkpoint holds. Every process calls this."""

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if not self.args.should_save:
            return
        folder = Path(output_dir or self.args.output_dir)
        draft = folder / ".draft"
        # A process that was killed may have left one.
        shutil.rmtree(draft, ignore_errors=True)
        try:
            super()._save(str(draft), state_dict)  # type: ignore[misc]
            for path in [path for path in draft.rglob("*") if path.is_file()]:
                (target := folder / path.relative_to(draft)).parent.mkdir(exist_ok=True, parents=True)
                path.replace(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            with suppress(OSError):
                folder.rmdir()

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        folder = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
        # Old checkpoints are deleted only once the new one is whole.
        limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            super()._save_checkpoint(model, trial)  # type: ignore[misc]
            self.finish_checkpoint(folder)
        except Exception:
            # `resume_from_checkpoint=True` would choose it.
            shutil.rmtree(folder, ignore_errors=True)
            raise
        finally:
            self.args.save_total_limit = limit
        if self.args.should_save:
            rotate_checkpoints(self.args.output_dir, limit, use_mtime=True)
