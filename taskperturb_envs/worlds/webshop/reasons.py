"""Say why WebShop's demonstrator takes a step, in words that come from its task and the pages alone."""

from __future__ import annotations

from taskperturb_envs.core.reasons import enumerated, plain_reason, quotation
from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.core.words import words
from taskperturb_envs.worlds.webshop.catalogue.analyzer import terms
from taskperturb_envs.worlds.webshop.memory import ShopMemory, click
from taskperturb_envs.worlds.webshop.shop import navigation, pages
from taskperturb_envs.worlds.webshop.shopper import asked_terms, wish_in


def reason(observation: Observation, history: History, action: str) -> str:
    """Say what is wanted, what the page shows of it, and what comes next."""
    memory, task = ShopMemory.of(observation, history), observation["task"]
    verb, argument = navigation.parse(action)
    wanted = f'The task is "{quotation(wish_in(task), 160)}".'
    if verb == "search":
        said = set(words(task))
        read = {word for listing in memory.listings.values() for word in words(listing.title)}
        if added := [word for word in words(argument) if word in read and word not in said]:
            return f"{wanted} Its words were not enough, so I add some from the results: {', '.join(added)}."
        return f"{wanted} I search {'afresh ' * bool(memory.totals)}with its key words."
    action = click(argument)
    if memory.view == "results":
        if action in memory.results:
            return f"{wanted} {_opening(memory, task, action)}"
        then = "turn the page" if action == click(pages.NEXT) else "go back to search with other words"
        return f"{wanted} I take none of the results on page {memory.page}, so I {then}."
    listing = memory.listings.get(memory.opened)
    if listing is None:
        return plain_reason(observation, history, action)
    title = f'"{quotation(listing.title, 60)}"'
    if action == click(pages.PREVIOUS):
        if memory.view == "item":
            return f"{wanted} I will not buy {title}, so I go back to the results."
        return f"{wanted} Nothing can be bought on this page, so I go back to {title}."
    chosen = enumerated([f"{value} as the {group}" for group, value in memory.chosen.items()])
    state = f"I have {title} open" + (f", with {chosen}" if chosen else "")
    if action == click(pages.BUY):
        return f"{wanted} {state}. Nothing is left to choose, so I buy it."
    for group, values in (listing.options or {}).items():
        if argument in values:
            return f"{wanted} {state}. It offers {argument} as the {group}, so I choose that."
    return plain_reason(observation, history, action)


def _opening(memory: ShopMemory, task: str, link: str) -> str:
    listing, asked = memory.listings[link], asked_terms(task)
    shared = [word for word in dict.fromkeys(words(listing.title)) if not asked.isdisjoint(terms(word))]
    quoted = enumerated([f'"{word}"' for word in shared[:5]])
    matches = f" and shares {quoted} with the task" if shared else ""
    return (
        f'Result {memory.results.index(link) + 1}, "{quotation(listing.title, 60)}", costs from '
        f"${listing.lowest_price:.2f}{matches}, so I open it."
    )
