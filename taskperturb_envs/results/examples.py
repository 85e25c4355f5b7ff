"""This module defines what a training example holds.

Each is a plain dictionary, whose keys an editor knows.
"""

from typing_extensions import NotRequired, TypedDict


class Message(TypedDict):
    role: str
    content: str


class RestatedSteps(TypedDict):
    """This says how a prompt restates its latest `steps`, which are all of them if that is None.

    Each `entry` has some of the fields `{observation}`, `{action}` and `{result}`, and `between` joins two.
    `after_first` follows an episode's first observation, and may have the field `{task}`.
    """

    entry: str
    between: str
    after_first: str
    steps: int | None


class FileShape(TypedDict, total=False):
    """This says what a user's file holds apart from the text of its messages, so that it can be written back.

    `reasoning` is the key of a reply's reasoning. `arguments` has a sample of each argument of its tool
    calls, or is text if they are. `tools` is JSON. `step_keys` are those of a prompt and its reply in rows
    of one step. `weights` is whether any reply is not to be learned.
    """

    reasoning: str
    arguments: str | dict[str, object]
    tools: str
    step_keys: list[str]
    weights: bool


class Layout(TypedDict):
    """This says how a user's conversations word an episode.

    The `opening` messages come before the first reply, and a `later` one after each. They have the fields
    `{task}`, `{observation}`, `{history}`, numbers such as `{step+1}`, and `{actions}`. Those are joined by
    `separator`, lack the `unlisted` ones, and if `bare` are without `click[]`. `edits` name how the world's
    own words are changed, and `spellings` has the file's capitals for an action or for its verb.

    A `stepwise` prompt has no earlier turns. Where a verb has a tool to itself, `calls` has its
    `reply_start`, and the action is written as its argument alone.
    """

    opening: list[Message]
    later: str
    reply_start: str
    reply_end: str
    separator: str
    bare: bool
    edits: list[str]
    later_role: NotRequired[str]
    history: NotRequired[RestatedSteps | None]
    stepwise: NotRequired[bool]
    unlisted: NotRequired[list[str]]
    lower_case_list: NotRequired[bool]
    spellings: NotRequired[dict[str, str]]
    calls: NotRequired[dict[str, str]]
    shape: NotRequired[FileShape]


class PromptRecord(TypedDict):
    template: str
    ask: bool
    max_prompt_chars: NotRequired[int | None]
    layout: NotRequired[Layout]


class UnusedConversation(TypedDict):
    """This names a conversation that was not used, and says why.

    `number` counts a file's conversations from 1. In a Parquet file, `line` is the row.
    """

    number: int
    line: int
    reason: str


class ConversationCounts(TypedDict):
    """This is what became of a file of conversations.

    A `matched` one's task was found, and a `used` one wins it. Of the used, some have `other_observations`
    than this world's, and some are of tasks `outside_train`. `layout_fit` is the share of a sample of their
    observations that the learned layout words exactly as they are, and a `layout_fault` says why no episode
    can be written in it. No export has the file's `dropped_keys`, or the messages `after_win`.
    """

    read: int
    matched: int
    used: int
    other_observations: int
    outside_train: int
    layout_fit: float
    unused: list[UnusedConversation]
    layout_fault: NotRequired[str | None]
    dropped_keys: NotRequired[list[str]]
    after_win: NotRequired[int]
    simplifications: NotRequired[str]


class Section(TypedDict):
    """This marks a part of a prompt.

    `text[start:end]` of a prompt is its "task", "observation", "history", offered "actions" or reply
    "format". The text of several messages is their contents, joined with nothing between them.
    """

    part: str
    start: int
    end: int


class Change(TypedDict):
    """This says where two tasks' words differ.

    `slot` is the one that the original mentions there, or empty.
    """

    slot: str
    start: int
    end: int
    perturbed_start: int
    perturbed_end: int


class ExampleRow(TypedDict):
    """This is a row of `examples.jsonl`: one step's history, under the original task and under a changed one.

    In a `swapped` row the episode wins a swap, which is the `task`, and the `perturbed_task` is the original.
    A multi-turn row has messages as its prompts, and the last three keys: what stands before `action`, and
    before `perturbed_action`, in a reply to the `perturbed_prompt`, and the number of the user's
    `conversation` that it is from, or 0. A row under the `paper` prompt has those keys too.
    """

    format_version: int
    env: str
    task_id: str
    step: int
    kind: str
    privileged: bool
    unverified: bool
    swapped: bool
    data: str
    split: str
    task_type: str
    cluster: str
    family: str
    task: str
    perturbed_task: str
    prompt: str | list[Message]
    action: str
    perturbed_prompt: str | list[Message]
    perturbed_action: str | None
    seed: int
    decisive: bool
    diverged: bool
    reply_start: str
    reply_end: str
    changed: list[Change]
    sections: list[Section]
    perturbed_sections: list[Section]
    perturbed_reply_start: NotRequired[str]
    perturbed_action_start: NotRequired[str]
    conversation: NotRequired[int]
