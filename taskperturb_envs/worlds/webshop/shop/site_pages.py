"""Print a page as HTML, with the text nodes, tags, classes and ids that upstream's clients look for."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from html import escape
from pprint import pformat

from taskperturb_envs.worlds.webshop.catalogue.product import Product
from taskperturb_envs.worlds.webshop.shop import navigation, pages
from taskperturb_envs.worlds.webshop.shop.pages import Node, Page, Place

Linker = Callable[[Place], str]
_STYLE = (
    "body{font:16px/1.4 system-ui,sans-serif;max-width:50em;margin:2em auto;padding:0 1em}"
    "form{display:inline}button,label{display:inline-block;margin:.2em;padding:.4em .8em;cursor:pointer}"
    "label{border:1px solid #888}input:checked+label{background:#cde}input[type=radio],img{display:none}"
    "h4,h5{margin:.3em 0}.product-link{display:block;margin-top:1.2em}"
)
# The catalogue keeps no pictures, but some clients read their addresses.
_IMAGE = '<img {} src="data:," alt="">'
_HIDDEN = ' style="display:none"'
_GOAL_FIELDS = (
    ("goal-asin", "asin", "asin"),
    ("goal-options", "options", "goal_options"),
    ("goal-attrs", "attrs", "attributes"),
    ("goal-price", "price upper", "price_upper"),
    ("goal-instruction-text", "instuction text", "instruction_text"),
    ("goal-category", "category", "category"),
    ("goal-pc", "product category", "product_category"),
    ("goal-query", "query", "query"),
)


def shop_page(page: Page, place: Place, shown: str, link: Linker) -> str:
    """Print any page but the receipt. `link` gives the address of a place."""
    at = next(number for number, node in enumerate(page) if node.kind == "task")
    head = "".join(_tag("h2", node.text) for node in page[: at - 1])
    head += f'<div id="instruction-text"><h4>{escape(page[at - 1].text)}<br>{escape(shown)}</h4></div>'
    return _document(head + "".join(_elements(page[at + 1 :], place, link)))


def receipt_page(
    place: Place,
    score: float,
    session: str | None = None,
    bought: Product | None = None,
    goal: Mapping[str, object] | None = None,
    parts: Mapping[str, object] | None = None,
) -> str:
    """Print the receipt. Upstream's text environment gives it only the `place` and the `score`."""
    code = session and hashlib.sha1(session.encode(errors="replace")).hexdigest()[:10].upper()
    purchased = [
        ("asin", "asin", place.asin),
        ("options", "options", json.dumps(dict(place.options), sort_keys=True).translate(pages.HTML_ESCAPES)),
        ("purchased_attrs", "attrs", bought and list(bought.attributes)),
        ("purchased-category", "category", bought and bought.category),
        ("purchased-query", "query", bought and bought.query),
        ("purchased-pc", "product category", bought and bought.path),
    ]
    wanted = [(id_, label, (goal or {}).get(key, "")) for id_, label, key in _GOAL_FIELDS]
    return _document(
        '<div id="thankyou"><h1>Thank you for shopping with us!</h1></div><div id="stats">'
        f"<h3>Your code: </h3><div><pre>{code}</pre> (Paste it in your MTurk interface.)</div>"
        f"<div{_HIDDEN}><h2>Purchased</h2>{''.join(_field('h4', *field) for field in purchased)}"
        f"<h2>Target</h2>{''.join(_field('h4', *field) for field in wanted)}"
        f'<h4>Goal </h4><div id="goal">{_tag("pre", pformat(goal))}</div><h2>Reward</h2></div>'
        + _field("h3", "reward", "Your score (min 0.0, max 1.0)", score)
        + f'<h4{_HIDDEN}>Reward Details <div id="reward_info">{_tag("pre", pformat(parts))}</div></h4></div>'
    )


def error_page(title: str, message: str) -> str:
    return _document(_tag("h1", title) + _tag("p", message))


def _elements(nodes: Page, place: Place, link: Linker) -> Iterator[str]:
    chosen, since_link = dict(place.options), 3
    for number, node in enumerate(nodes):
        since_link = 0 if node.kind == "link" else since_link + 1
        if node.kind == "text":
            yield _text(node, place, since_link)
        elif place.view == "start":
            yield (
                f'<form method="post" action="{escape(link(place))}"><input id="search_input" type="text" '
                f'name="search_query" required>{_tag("button", node.text, "btn")}</form>'
            )
        else:
            target = escape(link(navigation.clicked(place, node)))
            if node.kind == "link":
                yield _IMAGE.format('class="result-img"')
                yield f'<a class="product-link" href="{target}">{escape(node.text)}</a>'
            elif node.kind == "option":
                yield (
                    f'<input type="radio" id="option-{number}" name="{escape(node.group)}" '
                    f'value="{escape(node.text)}" data-url="{target}" onclick="location=this.dataset.url"'
                    f"{' checked' * (chosen.get(node.group) == node.text)}>"
                    f'<label for="option-{number}">{escape(node.text)}</label>'
                )
            else:
                button = _tag("button", node.text, "btn purchase" if node.text == pages.BUY else "btn")
                yield f'<form method="post" action="{target}">{button}</form>'
                if place.view == "item" and node.text == pages.PREVIOUS:
                    yield _IMAGE.format('id="product-image"')


def _text(node: Node, place: Place, since_link: int) -> str:
    if place.view == "results":
        tag, name = {1: ("h4", "product-title"), 2: ("h5", "product-price")}.get(since_link, ("h3", ""))
        return _tag(tag, node.text, name)
    return _tag("h4", node.text) if place.view == "item" else _tag("p", node.text, "product-info")


def _field(tag: str, id_: str, label: str, value: object) -> str:
    return f'<{tag} id="{id_}">{label}{_tag("pre", str(value))}</{tag}>'


def _tag(tag: str, text: str, classes: str = "") -> str:
    attribute = f' class="{classes}"' if classes else ""
    return f"<{tag}{attribute}>{escape(text)}</{tag}>"


def _document(body: str) -> str:
    head = f'<meta charset="utf-8"><link rel="icon" href="data:,"><style>{_STYLE}</style>'
    return f"<!DOCTYPE html><html><head>{head}</head><body>{body}</body></html>"
