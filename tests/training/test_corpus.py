"""From a user's file to tokens: what is scored, what is cut, and what is refused."""

import json
import sys

import pytest

from taskperturb_envs.core.errors import DataError, MissingExtra, UsageError
from taskperturb_envs.policies.loading import load_policy
from taskperturb_envs.policies.models.backend import Query
from taskperturb_envs.policies.models.local.tokens import Exchange, tokenise
from taskperturb_envs.policies.models.prompting.prompts import Prompter
from taskperturb_envs.training import train
from taskperturb_envs.training.example_file import ExampleFile
from taskperturb_envs.training.recipe import Recipe
from tests.support import SMALL_MODEL, need_module
from tests.training import small

need_module("datasets", "train")
import pyarrow.parquet  # noqa: E402
import transformers  # noqa: E402

from taskperturb_envs.policies.models.local.hf import HFBackend  # noqa: E402
from taskperturb_envs.training.corpus import write_corpus  # noqa: E402

NEEDED = ("prompt", "action", "perturbed_prompt", "decisive", "diverged")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small.save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def corpus(model, tmp_path):
    """The counts, and each record's two texts."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def written(examples, most=256, **settings):
        path = small.write(tmp_path / "rows.jsonl", examples) if isinstance(examples, list) else examples
        counts = write_corpus(
            ExampleFile.find(path),
            Recipe(**{"replacement": "swap", **settings}),
            tokenizer,
            most,
            tmp_path / "tokens",
        )
        records = pyarrow.ipc.open_stream((tmp_path / "tokens").read_bytes()).read_all().to_pylist()
        return counts, [[tokenizer.decode(r[key]) for key in ("ids", "perturbed_ids")] for r in records]

    return written


@pytest.mark.parametrize("name", [SMALL_MODEL, "openai-community/gpt2"])
def test_training_sees_the_tokens_of_play_and_knows_the_actions(name):
    backend = HFBackend(name)
    tokenizer = backend._tokenizer
    for exchange, own in (
        (Exchange("Buy it.", "<action>", "click[buy now]", "</action>"), "click[buy now"),
        (Exchange("Go.", "<action>", "go to shelf 12", "</action>"), "go to shelf 12"),
        (Exchange("Ends in a blank line.\n", "> ", "take crème 1", "\n"), " take crème 1"),
        (Exchange("Go. ", "", "look", "\n"), "look"),
    ):
        ((ids, reply, first, last),) = tokenise(tokenizer, [exchange])
        assert ids[:reply] == backend._encode(backend._text(Query(exchange.prompt), direct=False))
        assert tokenizer.decode(ids[reply:]) == "".join(exchange[1:]) + tokenizer.eos_token
        assert tokenizer.decode(ids[first:last]).removesuffix("]") == own


@pytest.mark.parametrize("style", ["step", "react"])
def test_a_row_without_a_frame_gets_the_one_that_its_prompt_asks_for(style):
    prompter = Prompter.of(style, ask=True, reasons=False)
    exchange = Exchange.of({"prompt": prompter.fill(small.turn("mug"), 0).text, "action": "look"})
    assert (exchange.start, exchange.end) == prompter.frame


def test_the_oldest_history_goes_first_from_both_prompts_and_a_task_never(corpus):
    row = small.row("mug", "pen pen", ["go to room 1", "see fetch mug in 1", "go to shelf 2"])
    row["diverged"], reply = False, "see shelf answer in <action> <action> take mug </action> </s>"
    counts, texts = corpus([row], most=25)
    assert texts == [
        [
            f"<s> task fetch mug see fetch mug in 1 go to shelf 2 {reply}",
            f"<s> task fetch pen pen see fetch mug in 1 go to shelf 2 {reply}",
        ]
    ]
    assert counts["shortened"] == 1
    assert corpus([row], most=17)[1][0][0] == f"<s> task fetch mug fetch mug {reply}"
    with pytest.raises(DataError, match=r"In 1 of 2 rows, .* over 15 tokens even with no history.* line 2"):
        corpus([small.row("mug", "pen"), row], most=15)


def test_imitation_adds_examples_and_a_reworded_task_is_never_pushed_away(corpus):
    reworded = small.row("mug", "mug it") | {"kind": "reword.typo", "perturbed_action": None, "task_id": "b"}
    counts, texts = corpus([small.row("mug", "pen"), reworded], imitate=True)
    assert (counts["paired"], counts["imitated"]) == (1, 1)
    assert [bool(perturbed) for _, perturbed in texts] == [True, False, False]
    assert texts[1][0] == "<s> task fetch pen see shelf answer in <action> <action> take pen </action> </s>"


def test_a_file_reads_the_same_however_it_was_saved(corpus, tmp_path):
    rows = small.rows()
    wanted = corpus(rows)
    assert corpus([{key: row[key] for key in (*NEEDED, "task_id")} for row in rows]) == wanted
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "examples.parquet")
    assert corpus(tmp_path) == wanted
    for encoding, ending in (("utf-8-sig", "\r\n\r\n"), ("utf-16", "\r")):
        (tmp_path / "saved.jsonl").write_bytes(ending.join(map(json.dumps, rows)).encode(encoding))
        assert corpus(tmp_path / "saved.jsonl") == wanted


def without(name):
    return lambda row: {key: value for key, value in row.items() if key != name}


def changed(**values):
    return lambda row: row | values


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        *((without(name), f"the column {name} is missing") for name in NEEDED),
        (changed(decisive="false"), "decisive is not true or false"),
        (changed(prompt=[{"role": "user"}]), "prompt is not text"),
        (changed(prompt="\ud800"), "prompt is not text"),
        (changed(action=" "), "has no tokens"),
        (changed(action="take zebra"), "a word that the tokenizer lacks"),
        (changed(prompt="room " * 300, sections=None), "too long.* no sections say what may be cut"),
        (changed(prompt="room " * 300, sections=[{"part": "task"}]), "sections must list"),
    ],
)
def test_bad_rows_are_told_with_their_count_and_line_before_training(model, tmp_path, edit, message):
    rows = [edit(row) if number in (3, 6) else row for number, row in enumerate(small.rows(), 1)]
    with pytest.raises(DataError, match=f"In 2 of 48 rows, .*{message}.* The first is line 3"):
        train(model, small.write(tmp_path / "rows.jsonl", rows), out=tmp_path / "out", replacement="swap")
    assert {path.name for path in (tmp_path / "out").iterdir()} <= {".lock"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no examples"),
        (b'\n{"prompt": "cut of', "Line 2 .* not valid JSON"),
        (b'{"prompt": "\xe9"}', "Line 1 .* UTF-8"),
        (b'{"format_version": 99}', "format version 99"),
        (
            json.dumps(small.row("mug", "pen", decisive=False)).encode(),
            "no decisive and undiverged row among its 1",
        ),
    ],
)
def test_a_file_with_nothing_to_train_on_is_refused(corpus, tmp_path, content, message):
    (tmp_path / "bad.jsonl").write_bytes(content)
    with pytest.raises(DataError, match=message):
        corpus(tmp_path / "bad.jsonl")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weight": float("nan")}, "weight must be a number"),
        ({"replacement": "any"}, "Choose from: nearest, swap"),
        ({"reference": "./absent"}, "Cannot find the model"),
        ({"side": "across"}, "nothing may be trained on them"),
        ({"steps": 2, "epochs": 1}, "either steps or epochs"),
        ({"keep": [7]}, "training ends at step 6"),
        ({"max_length": 257}, "context is 256 tokens"),
        ({"episodes": 3}, "episodes is for generating examples"),
        ({"prompt": "react"}, "names its prompt"),
        ({"trainer_args": {"warmup_step": 1}}, "such as: warmup_steps"),
        ({"trainer_args": {"max_steps": 1}}, "Set steps instead"),
        ({"trainer_args": {"optim": "best"}}, "refuses its arguments"),
        ({"trainer_args": {"weight_decay": "some"}}, "weight_decay must be a number"),
        ({"trainer_args": {"bf16": "False"}}, "bf16 must be true or false"),
        ({"trainer_args": {"label_smoothing_factor": 0.1}}, "must stay 0"),
    ],
)
def test_bad_settings_are_refused_and_leave_the_folder_free(model, tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        train(model, small.write_pairs(tmp_path / "pairs", small.rows()), out=tmp_path / "out", **settings)
    assert not (tmp_path / "out/manifest.json").exists()


def test_a_folder_that_holds_something_else_is_not_written_over(model, tmp_path):
    pairs = small.write_pairs(tmp_path, small.rows())
    for out, message in ((model, "but no training run"), (pairs, "a pairs run")):
        with pytest.raises(UsageError, match=message):
            train(model, pairs, out=out)


def test_a_users_own_file_can_name_the_prompt_that_the_policy_gets(model, tmp_path):
    rows = [{key: row[key] for key in ("prompt", "action")} for row in small.rows()]
    (tmp_path / "prompt.txt").write_text(small.TEMPLATE)
    wording = {"prompt": tmp_path / "prompt.txt", "ask": False}
    train(model, small.write(tmp_path / "own.jsonl", rows), out=tmp_path / "out", steps=1, **wording)
    assert load_policy(f"hf:{tmp_path / 'out'}", {}).settings["template"] == small.TEMPLATE
    with pytest.raises(UsageError, match="never mentions asking"):
        load_policy(f"hf:{tmp_path / 'out'}", {"ask": True})


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "taskperturb_envs.training.loop", raising=False)
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(MissingExtra, match=r'pip install "\.\[train\]"'):
        train("model", out=tmp_path)
