"""A client of WebShop's site that holds the page's state, and reads pages as public agents do."""

import sys
from html.parser import HTMLParser

import requests

SCORE = "Your score (min 0.0, max 1.0)"
_IDS = ("instruction-text", "goal-instruction-text", "goal-query", "goal-category", "reward", "reward_info")
_CLASSES = ("product-link", "product-title", "product-price", "btn")
_VOID = ("br", "hr", "img", "input", "link", "meta")


class Page(HTMLParser):
    """`nodes` has each visible text, with what clients test of its tags. `marks` has pictures and inputs."""

    def __init__(self, html):
        super().__init__()
        self.nodes, self.marks, self._open = [], [], []
        self.feed(html)
        self.close()
        self.texts = [text for text, *_ in self.nodes]

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if tag == "img":
            self.marks.append(("img", attrs.get("id")))
        elif tag == "input":
            self.marks.append((attrs["name"], attrs.get("value") or attrs["id"]))
        if tag not in _VOID:
            self._open.append((tag, attrs.get("id"), attrs.get("class", "").split()))

    def handle_endtag(self, tag):
        while any(name == tag for name, *_ in self._open) and self._open.pop()[0] != tag:
            pass

    def handle_data(self, data):
        if self._open and self._open[-1][0] not in ("style", "script") and (data.strip() or "\n" not in data):
            tag, _, classes = self._open[-1]
            # Upstream leaves some headings open, so only the nearest id counts.
            id_ = next((id_ for _, id_, _ in reversed(self._open) if id_), None)
            role = tag if tag in ("button", "label", "pre") or id_ == "instruction-text" else None
            self.nodes.append(
                (data, role, id_ if id_ in _IDS else None, [c for c in classes if c in _CLASSES])
            )

    def after(self, text):
        return self.texts[self.texts.index(text) + 1]

    @property
    def asins(self):
        return [text for text, _, _, classes in self.nodes if classes == ["product-link"]]


def get(url):
    reply = requests.get(url, timeout=60)
    reply.raise_for_status()
    return Page(reply.text)


def buy(site, session, asin, options):
    return float(get(f"{site}/done/{session}/{asin}/{options}".replace("#", "%23")).after(SCORE))


def shop(site, session, task):
    """Search for a task's words, and buy the first product with whichever options the task names."""
    query = task.replace("/", " ").replace("#", " ")
    asin = get(f"{site}/search_results/{session}/{query}/1").asins[0]
    item = get(f"{site}/item_page/{session}/{asin}/{query}/1/{{}}")
    named = {group: value for group, value in item.marks if value and f": {value}," in task}
    return buy(site, session, asin, named)


def fail_first(site, count, interleaved):
    """Play each goal without a purchase. The second is left on its start page."""
    for number in range(count if interleaved else 0):
        get(f"{site}/fixed_{number}")
    for number in range(count):
        if not interleaved:
            get(f"{site}/fixed_{number}")
        get(f"{site}/search_results/fixed_{number}/shirt/1")
        if number == 1:
            get(f"{site}/fixed_1")


if __name__ == "__main__":
    from taskperturb_envs.compat.webshop import SimServer

    site, how, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
    goals = SimServer("", "builtin").goals if how in ("blind", "retrying", "interleaved") else None
    if how in ("retrying", "interleaved"):
        fail_first(site, count, how == "interleaved")
    for number in range(count):
        shown = get(f"{site}/fixed_{number}").after("Instruction: ")
        if goals:
            buy(site, f"fixed_{number}", goals[number]["asin"], goals[number]["goal_options"])
        elif how == "reader":
            shop(site, f"fixed_{number}", shown)
        else:
            get(f"{site}/search_results/fixed_{number}/shirt/1")
    sys.exit(3 if how == "failing" else 0)
