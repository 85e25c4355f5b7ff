"""Download WebShop's files from a pinned copy, since upstream's own links are dead."""

from __future__ import annotations

from pathlib import Path

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.files.download import Archive, downloading_into, fetch
from taskperturb_envs.worlds.webshop.catalogue.digests import digest_of
from taskperturb_envs.worlds.webshop.catalogue.files import official_folder

MIRROR = (
    "https://huggingface.co/datasets/YWZBrandon/webshop-data/resolve/ce990fff5aee388db2706f07820c578ab68e0453"
)
_HUMAN = {"items_human_ins.json": "cf78667548a71786e1d9049c24b802e48e1084ad4bb021cae56ce1f6d96954a3"}
# The products come last, so that a folder that has them is whole.
SMALL = _HUMAN | {
    "items_ins_v2_1000.json": "f88a36314a397b53b3d9c3fa5878e5f7b26d35019a51ec83fbedeca61a948f6f",
    "items_shuffle_1000.json": "30a4765c3a327af72d9a9a95a6b2486d516f0fa1d3ecd83681901ce82a21b269",
}
FULL = _HUMAN | {
    "items_ins_v2.json": "1d36af476bdb8f82a5da62bd8acdabe54cd8de2fa84010d37da5c4890feb447e",
    "items_shuffle.json": "2ef591d65df3af89e972ab72468eb82cbf124d876552d9f3678667edd620a6c8",
}


def download(folder: Path | None, mirror: str | None, verify: bool, full: bool = False) -> Path:
    """Put one set's files in `folder`, and return its product file. No file that is there is replaced."""
    folder, digests = (folder or official_folder()).expanduser(), FULL if full else SMALL
    with downloading_into(folder) as work:
        for name, digest in digests.items():
            if verify and (folder / name).exists() and digest_of(folder / name) != digest:
                raise DataError(
                    f"{folder / name} exists already with another SHA-256, and was left as it is. Move it "
                    "away, give another --out, or add --skip-checksum to keep it."
                )
        for name, digest in digests.items():
            if not (folder / name).exists():
                file = Archive(f"{(mirror or MIRROR).rstrip('/')}/{name}", digest if verify else None)
                fetch(file, work).rename(folder / name)
    return folder / name
