"""What a shopper knows from the pages seen so far, in either format."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.worlds.webshop import navigation, pages

_MARK_UP = re.compile(r"\[(?:clicked )?button_?\]")
_PRICE_TAG = re.compile(r"\$(\d+\.\d+)(?: to \$\d+\.\d+)?")
_TOTAL = re.compile(r"Page (\d+) \(Total results: (\d+)\)")


def click(name: str) -> str:
    return f"click[{name.lower()}]"


@dataclass
class Listing:
    """A search result. `options` and `features` are None until their page has been seen."""

    title: str
    lowest_price: float
    options: dict[str, list[str]] | None = None
    features: str | None = None

    def text(self) -> str:
        values = [f"{group} {' '.join(values)}" for group, values in (self.options or {}).items()]
        return " ".join([self.title, self.features or "", *values]).lower()


@dataclass
class Memory:
    """`listings` are by the action that opens them, and `totals` by the query that found so many."""

    view: str = "start"
    query: str = ""
    page: int = 0
    opened: str = ""
    chosen: dict[str, str] = field(default_factory=dict)
    results: list[str] = field(default_factory=list)
    listings: dict[str, Listing] = field(default_factory=dict)
    totals: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, observation: Observation, history: History) -> Memory:
        memory = cls()
        after = [*(seen for seen, _ in history[1:]), observation]
        for (before, action), page in zip(history, after, strict=False):
            verb, argument = navigation.parse(action)
            if verb == "search":
                memory.query = argument
                memory._read(page, "")
            elif verb == "click" and click(argument) in before["actions"]:
                memory._read(page, argument)
        return memory

    def _read(self, page: Observation, clicked: str) -> None:
        nodes, actions = _nodes(page), page["actions"]
        if pages.SEARCH_ACTION in actions:
            self.view = "start"
        elif click(pages.BUY) in actions:
            if self.view == "results":
                self.opened, self.chosen = click(clicked), {}
                # A result with no title is not recognised on its page, but can still be opened.
                self.results += [] if self.opened in self.results else [self.opened]
            self.view = "item"
            options = self.listings.setdefault(self.opened, Listing("", 0)).options = _options(nodes, actions)
            self.chosen |= {group: clicked for group, values in options.items() if clicked in values}
        elif nodes and (total := _TOTAL.fullmatch(nodes[0])):
            self.view, self.results, self.totals[self.query] = "results", [], int(total[2])
            self.page = int(total[1])
            for link, title, tag in zip(nodes, nodes[1:], nodes[2:], strict=False):
                if click(link) in actions and (price := _PRICE_TAG.fullmatch(tag)):
                    self.listings.setdefault(click(link), Listing(title, float(price[1])))
                    self.results.append(click(link))
        else:
            self.view = "sub-page"
            if clicked == pages.FEATURES.lower():
                self.listings[self.opened].features = " ".join(nodes[1:])


def _nodes(page: Observation) -> list[str]:
    """The page's texts below the instruction, which can itself hold anything."""
    text = page["text"]
    rich = text.endswith("\n")
    button = (
        f"\n[button] {pages.HOME} [button_]\n" if rich else f"{pages.SEPARATOR}{pages.HOME}{pages.SEPARATOR}"
    )
    body = text.partition(page["task"] + button if rich else page["task"].strip() + button)[2]
    nodes = _MARK_UP.sub("", body).split("\n") if rich else body.split(pages.SEPARATOR)
    return [node.strip() for node in nodes if node.strip()]


def _options(nodes: Sequence[str], actions: Sequence[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    group = ""
    for node in nodes[1:]:
        if node.startswith("Price: "):
            break
        if f"click[{node}]" in actions:
            groups.setdefault(group, []).append(node)
        else:
            group = node
    return groups
