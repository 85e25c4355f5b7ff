"""Track what a shopper knows from the pages seen so far, in either format."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.worlds.webshop.shop import navigation, pages

_MARK_UP = re.compile(r"\[(?:clicked )?button_?\]")
_PRICE_TAG = re.compile(r"\$(\d+\.\d+)(?: to \$\d+\.\d+)?")
_TOTAL = re.compile(r"Page (\d+) \(Total results: (\d+)\)")


def click(name: str) -> str:
    return f"click[{name.lower()}]"


@dataclass
class SearchResult:
    """This is one product found. `options` and `features` are None until their page has been seen."""

    title: str
    lowest_price: float
    options: Mapping[str, Sequence[str]] | None = None
    features: str | None = None

    def text(self) -> str:
        values = [f"{group} {' '.join(values)}" for group, values in (self.options or {}).items()]
        return " ".join([self.title, self.features or "", *values]).lower()


@dataclass
class ShopMemory:
    """This is what a shopper has seen. `listings` are by the action that opens them, `totals` by query."""

    view: str = "start"
    query: str = ""
    page: int = 0
    opened: str = ""
    chosen: dict[str, str] = field(default_factory=dict)
    results: list[str] = field(default_factory=list)
    listings: dict[str, SearchResult] = field(default_factory=dict)
    totals: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, observation: Observation, history: History) -> ShopMemory:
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
        nodes, actions = _nodes(page["text"], page["task"]), tuple(page["actions"])
        if pages.SEARCH_ACTION in actions:
            self.view = "start"
        elif click(pages.BUY) in actions:
            if self.view == "results":
                self.opened, self.chosen = click(clicked), {}
                # A result with no title is not recognised on its page, but can still be opened.
                self.results += [] if self.opened in self.results else [self.opened]
            self.view = "item"
            options = self.listings.setdefault(self.opened, SearchResult("", 0)).options = _options(
                nodes, actions
            )
            self.chosen |= {group: clicked for group, values in options.items() if clicked in values}
        elif nodes and (total := _TOTAL.fullmatch(nodes[0])):
            self.view, self.results, self.totals[self.query] = "results", [], int(total[2])
            self.page = int(total[1])
            for link, title, price in _results(nodes, actions):
                self.listings.setdefault(link, SearchResult(title, price))
                self.results.append(link)
        else:
            self.view = "sub-page"
            if clicked == pages.FEATURES.lower():
                self.listings[self.opened].features = " ".join(nodes[1:])


# Each page of an episode is read again at every later step.
@lru_cache(maxsize=64)
def _nodes(text: str, task: str) -> tuple[str, ...]:
    """Return the page's texts below the instruction, which can itself hold anything."""
    rich = text.endswith("\n")
    button = (
        f"\n[button] {pages.HOME} [button_]\n" if rich else f"{pages.SEPARATOR}{pages.HOME}{pages.SEPARATOR}"
    )
    body = text.partition(task + button if rich else task.strip() + button)[2]
    nodes = _MARK_UP.sub("", body).split("\n") if rich else body.split(pages.SEPARATOR)
    return tuple(filter(None, map(str.strip, nodes)))


@lru_cache(maxsize=64)
def _results(nodes: tuple[str, ...], actions: tuple[str, ...]) -> Sequence[tuple[str, str, float]]:
    """Return the action that opens each result, its title and its lowest price."""
    return [
        (click(link), title, float(price[1]))
        for link, title, tag in zip(nodes, nodes[1:], nodes[2:], strict=False)
        if click(link) in actions and (price := _PRICE_TAG.fullmatch(tag))
    ]


@lru_cache(maxsize=64)
def _options(nodes: tuple[str, ...], actions: tuple[str, ...]) -> Mapping[str, Sequence[str]]:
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
