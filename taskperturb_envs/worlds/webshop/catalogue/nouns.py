"""Find the nouns of titles, which the reward compares, where no file has them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from importlib.metadata import version

from taskperturb_envs.core.errors import MissingExtra
from taskperturb_envs.core.words import words
from taskperturb_envs.worlds.webshop.catalogue.analyzer import STOP_WORDS
from taskperturb_envs.worlds.webshop.catalogue.product import Product

NOUNS_FILE = "title_nouns.json"
EXACT, APPROXIMATE = "exact", "approximate"
_MODEL = "en_core_web_sm"


def approximated(products: Iterable[Product]) -> Iterator[Product]:
    for product in products:
        yield product._replace(nouns=[word for word in words(product.title) if word not in STOP_WORDS])


class Tagger:
    """The tagger finds nouns with spaCy and the model that upstream loads."""

    def __init__(self) -> None:
        try:
            import spacy

            # Parts of speech come from the tagger and the attribute ruler, some of whose rules use the parse.
            self._nlp = spacy.load(_MODEL, exclude=["ner", "lemmatizer"])
        except (ImportError, OSError) as error:
            raise MissingExtra(
                f"WebShop's reward needs the nouns of each title. The data has no {NOUNS_FILE}, and spaCy's "
                f"{_MODEL} cannot be loaded ({error}). In your clone of taskperturb-envs, run: "
                f'pip install ".[spacy]" && python -m spacy download {_MODEL} '
                f"(on conda-forge: spacy-model-{_MODEL}). Or accept scores that differ a little from "
                f"upstream's, with title_nouns='{APPROXIMATE}' (--env-arg title_nouns={APPROXIMATE})."
            ) from None
        self.name = f"spaCy {version('spacy')}, {_MODEL} {self._nlp.meta['version']}"

    def tagged(self, products: Iterable[Product]) -> Iterator[Product]:
        titles = ((product.title.encode(errors="replace").decode(), product) for product in products)
        for tokens, product in self._nlp.pipe(titles, as_tuples=True):
            yield product._replace(nouns=[t.text.lower() for t in tokens if t.pos_ in ("NOUN", "PROPN")])
