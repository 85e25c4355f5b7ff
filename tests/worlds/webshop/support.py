"""Small catalogues in upstream's file format."""

import json

import gymnasium as gym

PRODUCTS, ATTRIBUTES, HUMAN, NOUNS = FILES = (
    "items_shuffle.json",
    "items_ins_v2.json",
    "items_human_ins.json",
    "title_nouns.json",
)


def make(**arguments):
    return gym.make("TaskPerturb/WebShop-v0", **arguments)


def product(asin, name="Plain Cotton Shirt", options=None, **fields):
    groups = {group: [{"value": value} for value in values] for group, values in (options or {}).items()}
    return {
        "asin": asin,
        "name": name,
        "full_description": "Sewn with care.",
        "small_description": ["Feels good."],
        "pricing": "$12.50",
        "customization_options": groups or "",
        "images": ["shirt.jpg"],
        "category": "fashion",
        "query": "shirts",
        "product_category": "Clothing \u203a Shirts",
        **fields,
    }


def write_shop(folder, products, attributes=None, human=None):
    """Each product has a synthetic instruction that asks for its `attributes`, by default "slim fit"."""
    entries = {}
    for item in products:
        wanted = (attributes or {}).get(item["asin"], ["slim fit"])
        instruction = f"Find me {', '.join(wanted)} {item['query']}"
        entries[item["asin"]] = {
            "attributes": wanted,
            "instruction": instruction,
            "instruction_attributes": wanted,
        }
    people = {
        asin: [{"instruction": text, "instruction_attributes": wanted, "instruction_options": options}]
        for asin, (text, wanted, options) in (human or {}).items()
    }
    nouns = {item["asin"]: item["name"].lower().split()[-1:] for item in products}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in zip(FILES, (products, entries, people, nouns), strict=True):
        (folder / name).write_text(json.dumps(content))
    return str(folder)


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def task_with(env, *phrases):
    """The id of the first task whose text has all the phrases."""
    world = env.unwrapped.world
    return next(i for i in world.task_ids if all(phrase in world.load(i, 0).text for phrase in phrases))
