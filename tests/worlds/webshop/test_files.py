"""Reading upstream's files, as they are and as they go wrong."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from taskperturb_envs.cli.main import main
from taskperturb_envs.core.errors import DataError, MissingExtra
from taskperturb_envs.worlds.webshop.catalogue import streaming
from taskperturb_envs.worlds.webshop.data import open_store
from tests.support import need, need_module, pinned, play
from tests.worlds.webshop.support import ATTRIBUTES, HUMAN, NOUNS, PRODUCTS, edit, make, product, write_shop


@pytest.fixture
def folder(tmp_path, cache_folder):
    products = [product("A1"), product("B2", "Café Shirt 🙂", {"Color": ["Red", "Blue"]})]
    return Path(write_shop(tmp_path / "shop", products, human={"B2": ("a red one.", ["slim fit"], ["red"])}))


def products_in(data):
    store = open_store(data, "exact")
    return [store.product(row) for row in range(len(store))]


def test_records_are_read_by_upstreams_rules(tmp_path):
    records = [
        product("nan"),
        product("ELEVENCHARS"),
        product("A1", small_description="One line", pricing="$1,299.50 - $1,400.00 - $9", query=" Shirts "),
        product("A1", "A repeat"),
        product("B2", pricing=None, average_rating=float("nan"), full_description="Half \ud83d an emoji"),
        product("C3", customization_options={"Size": None, "Color": [{"value": " Red/Blue "}]}),
    ]
    first, second, third = products_in(write_shop(tmp_path, records))
    assert (first.title, first.bullets, first.query) == ("Plain Cotton Shirt", ["One line"], "shirts")
    assert (first.price_tag, second.price_tag) == ("$1299.5 to $1400.0", "$100.0")
    assert (second.description, third.options) == ("Half \ud83d an emoji", {"color": ["red | blue"]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_however_they_were_saved_and_wherever_a_chunk_ends(folder, monkeypatch, encoding):
    expected = products_in(folder)
    for path in folder.iterdir():
        text = json.dumps(json.loads(path.read_text()), indent=2, ensure_ascii=False)
        path.write_bytes(f"\n{text}\n".replace("\n", "\r\n").encode(encoding))
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 3)
    assert products_in(folder) == expected


@pytest.mark.parametrize("name", [PRODUCTS, ATTRIBUTES, HUMAN])
def test_a_missing_file_is_named_with_how_to_get_it(folder, name):
    (folder / name).unlink()
    with pytest.raises(DataError, match=f"{name}.*--download"):
        make(data=folder)


@pytest.mark.parametrize("name", [PRODUCTS, ATTRIBUTES, HUMAN, NOUNS])
@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-9],
        lambda text: text[:-1],
        lambda text: text + text,
        lambda text: b"",
        lambda text: b"<!DOCTYPE html><title>Quota exceeded</title>",
        lambda text: text.replace(b"2", b"\xe9"),
    ],
)
def test_a_file_that_is_not_whole_json_is_named(folder, name, damage):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(DataError, match=f"{name} is not one whole JSON"):
        make(data=folder)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (PRODUCTS, lambda items: items[1].pop("name"), "B2: 'name' is missing"),
        (PRODUCTS, lambda items: items[1].pop("asin"), "number 2: 'asin' is missing"),
        (PRODUCTS, lambda items: items.append(7), "number 3: expected an object"),
        (PRODUCTS, lambda items: items[1].update(query=None), "B2: 'query' must be text"),
        (PRODUCTS, lambda items: items[1].update(pricing="12 EUR"), "B2: 'pricing' is '12 EUR'"),
        (PRODUCTS, lambda items: items[1].update(pricing=12.5), "B2: 'pricing' must be text"),
        (PRODUCTS, lambda items: items[1].update(small_description=[1]), "B2: 'small_description' must"),
        (
            PRODUCTS,
            lambda items: items[1].update(customization_options={"Size": ["S"]}),
            "B2: in 'customization_options', expected an object",
        ),
        (ATTRIBUTES, lambda table: table["B2"].update(attributes="slim"), "B2: 'attributes' must be a list"),
        (ATTRIBUTES, lambda table: table["B2"].update(instruction_attributes=[]), "B2: 'instruction_attr"),
        (HUMAN, lambda table: table["B2"][0].pop("instruction_options"), "B2: 'instruction_options' is"),
        (NOUNS, lambda table: table.update(B2="shirt"), "B2: expected a list of nouns"),
        (NOUNS, lambda table: table.pop("B2"), "B2: it has no entry"),
    ],
)
def test_a_malformed_record_is_named_with_its_file_product_and_key(folder, name, change, message):
    edit(folder / name, change)
    with pytest.raises(DataError, match=f"{name}, product {message}"):
        make(data=folder)


def test_only_synthetic_goals_need_attributes_for_every_product(folder):
    edit(folder / ATTRIBUTES, lambda table: table.pop("A1"))
    with pytest.raises(DataError, match=f"{ATTRIBUTES} has no entry for product A1"):
        make(data=folder)
    assert make(data=folder, goals="human").reset()[0]["task"].startswith("a red one, and price lower")


def test_a_clone_the_product_file_and_official_all_name_the_data(folder, monkeypatch):
    expected = products_in(folder)
    data = folder.rename(folder.with_name("data"))
    monkeypatch.setenv("WEBSHOP_DATA", str(data))
    assert products_in(data.parent) == products_in(data / PRODUCTS) == products_in("official") == expected
    (data / "items_shuffle_1000.json").write_text("[]")
    with pytest.raises(DataError, match="Choose by passing the file"):
        make(data=data)
    monkeypatch.setenv("WEBSHOP_DATA", str(data / "nowhere"))
    with pytest.raises(DataError, match="nowhere does not exist"):
        make(data="official")


def test_nouns_are_approximated_only_on_request(folder, monkeypatch):
    assert make(data=folder).unwrapped.world.source.details["title_nouns"] == NOUNS
    (folder / NOUNS).unlink()
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(MissingExtra, match=r"\[spacy\].*en_core_web_sm.*title_nouns='approximate'"):
        make(data=folder)
    env = make(data=folder, title_nouns="approximate")
    assert env.unwrapped.world.source.details["title_nouns"] == "approximate"
    pinned(env, "0", None)
    assert play(env, env.unwrapped.solution("shown"))[-1].reward == 1


def test_spacy_finds_the_nouns_once(folder, monkeypatch):
    need_module("spacy", "spacy")
    need(find_spec("en_core_web_sm"), "needs python -m spacy download en_core_web_sm")
    (folder / NOUNS).unlink()
    edit(folder / PRODUCTS, lambda items: items[0].update(name="A soft shirt for the office"))
    assert products_in(folder)[0].nouns == ["shirt", "office"]
    monkeypatch.setitem(sys.modules, "spacy", None)
    assert make(data=folder).unwrapped.world.source.details["title_nouns"].startswith("spaCy 3")


def test_the_data_command_prepares_and_says_how_to_download(folder, cache_folder, capsys):
    command = ["data", "--env", "webshop"]
    assert main([*command, "--data", str(folder), "--env-arg", "title_nouns=approximate"]) == 0
    out, err = capsys.readouterr()
    assert "2 products; 3 test synthetic goals; 1 test human goals" in out
    assert "title nouns: approximate" in out and str(cache_folder) in out and "100%" in err
    for wrong, message in ((["--full"], "--download"), (["--env-arg", "goals=human"], "plays no part")):
        assert main([*command, *wrong]) == 2
        assert message in capsys.readouterr().err
