"""Open a prepared catalogue. It is memory-mapped, so processes share it and opening reads almost nothing."""

from __future__ import annotations

import json
import mmap
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.worlds.webshop.catalogue.digests import digest_of
from taskperturb_envs.worlds.webshop.catalogue.preparing import (
    CHECKSUMS_FILE,
    FACTS_FILE,
    RECORDS_FILE,
    StoreFacts,
)
from taskperturb_envs.worlds.webshop.catalogue.product import Product
from taskperturb_envs.worlds.webshop.catalogue.search import Index


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            if (folder / CHECKSUMS_FILE).exists():
                for name, checksum in json.loads((folder / CHECKSUMS_FILE).read_bytes()).items():
                    if digest_of(folder / name) != checksum:
                        raise ValueError(f"{name} has changed since it was written")
            self.facts: StoreFacts = json.loads((folder / FACTS_FILE).read_bytes())
            for name, size in self.facts["sizes"].items():
                if (folder / name).stat().st_size != size:
                    raise ValueError(f"{name} has changed in size")
            with (folder / RECORDS_FILE).open("rb") as file:
                self._records = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._bounds, self._asins = self.array("record_bounds"), self.array("sorted_asins")
            self._asin_rows = self.array("asin_rows")
            self.index = Index(self.array, self.facts["documents"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DataError(
                f"The prepared catalogue in {folder} is damaged ({error}). "
                "Delete that folder, and it will be prepared again."
            ) from None
        self.product = lru_cache(maxsize=1024)(self._product)
        self.find = lru_cache(maxsize=1024)(self._find)
        self.search = lru_cache(maxsize=16)(self.index.search)

    def __len__(self) -> int:
        return len(self._asins)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.folder,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Store:
        return self

    def array(self, name: str) -> NDArray[Any]:
        # A plain view is several times faster to slice than a `memmap`.
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))

    def _product(self, row: int) -> Product:
        return Product(*json.loads(self._records[self._bounds[row] : self._bounds[row + 1]]))

    def _find(self, asin: str) -> Product | None:
        key = asin.encode("utf-8", "surrogatepass")
        place = self._asins.searchsorted(np.array(key, self._asins.dtype))
        if place == len(self) or self._asins[place] != key:
            return None
        return self.product(int(self._asin_rows[place]))
