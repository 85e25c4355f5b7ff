"""List what the built-in shop sells. No attribute here passes upstream's fuzzy match for another."""

from __future__ import annotations

from typing import NamedTuple


class Department(NamedTuple):
    """A department sells `kinds` of product, each with a plural and singular name and a usual price.

    An instruction puts `traits` before the product, `features` after "with" and `uses` after "for".
    """

    category: str
    name: str
    kinds: tuple[tuple[str, str, int], ...]
    traits: tuple[str, ...]
    features: tuple[str, ...]
    uses: tuple[str, ...]
    options: dict[str, tuple[str, ...]]


_COLORS = ("black", "white", "navy", "grey", "red", "olive", "teal", "beige", "purple", "yellow")
_SCENTS = ("citrus", "jasmine", "vanilla", "coconut", "eucalyptus", "unscented", "almond", "cedar")
_VOLUMES = ("50ml", "100ml", "250ml", "400ml", "750ml")
_PACKS = ("single", "twin pack", "box of six", "case of twelve", "bulk carton")

DEPARTMENTS = (
    Department(
        "beauty",
        "hair care",
        (
            ("shampoos", "shampoo", 14),
            ("conditioners", "conditioner", 15),
            ("hair masks", "hair mask", 22),
            ("styling creams", "styling cream", 17),
        ),
        ("sulfate free", "cruelty free", "salon grade", "plant based", "long lasting", "fast drying"),
        ("argan oil", "tea tree", "shea butter", "rice protein", "aloe vera"),
        ("damaged ends", "tight curls", "itchy scalp", "daily washing"),
        {"scent": _SCENTS, "size": _VOLUMES},
    ),
    Department(
        "beauty",
        "skin care",
        (
            ("body lotions", "body lotion", 13),
            ("face serums", "face serum", 28),
            ("cleansers", "cleanser", 16),
            ("hand balms", "hand balm", 9),
        ),
        (
            "paraben free",
            "clinically tested",
            "non greasy",
            "certified organic",
            "anti aging",
            "fast absorbing",
        ),
        ("hyaluronic acid", "vitamin c", "green tea", "oat extract", "jojoba oil"),
        ("dry skin", "fine lines", "night routines", "cold weather"),
        {"scent": _SCENTS, "size": _VOLUMES},
    ),
    Department(
        "electronics",
        "audio",
        (
            ("headphones", "headphones", 70),
            ("earbuds", "earbuds", 45),
            ("speakers", "speaker", 60),
            ("microphones", "microphone", 55),
        ),
        (
            "noise cancelling",
            "water resistant",
            "fast charging",
            "hands free",
            "ultra compact",
            "low latency",
        ),
        ("carrying case", "touch controls", "stereo sound", "braided cable", "voice assistant"),
        ("video calls", "online gaming", "home studios", "long flights"),
        {"color": _COLORS, "style": ("basic", "deluxe", "studio", "sport", "classic")},
    ),
    Department(
        "electronics",
        "computer accessories",
        (
            ("keyboards", "keyboard", 50),
            ("webcams", "webcam", 40),
            ("usb hubs", "usb hub", 25),
            ("card readers", "card reader", 18),
        ),
        ("high speed", "dust proof", "energy saving", "heavy duty", "ultra slim", "easy install"),
        ("aluminum housing", "status display", "detachable cord", "rubber feet", "surge protection"),
        ("remote work", "business travel", "live streaming", "school desks"),
        {"color": _COLORS, "connector": ("usb-a", "usb-c", "thunderbolt", "wireless", "micro")},
    ),
    Department(
        "fashion",
        "clothing",
        (
            ("men's hoodies", "men's hoodie", 38),
            ("women's sweaters", "women's sweater", 42),
            ("men's jackets", "men's jacket", 75),
            ("women's shirts", "women's shirt", 26),
        ),
        (
            "machine washable",
            "slim fit",
            "quick dry",
            "wrinkle resistant",
            "moisture wicking",
            "fleece lined",
        ),
        ("long sleeves", "zip pockets", "ribbed cuffs", "organic cotton", "stretch fabric"),
        ("daily wear", "gym workouts", "winter hikes", "office days"),
        {"color": _COLORS, "size": ("small", "medium", "large", "x-large", "petite")},
    ),
    Department(
        "fashion",
        "shoes",
        (
            ("men's sneakers", "men's sneakers", 60),
            ("women's boots", "women's boots", 85),
            ("men's loafers", "men's loafers", 65),
            ("women's sandals", "women's sandals", 35),
        ),
        ("non slip", "hand stitched", "wide fit", "water repellent", "shock absorbing", "easy clean"),
        ("rubber soles", "arch support", "memory foam", "leather uppers", "padded heels"),
        ("city walks", "long shifts", "summer trips", "casual outfits"),
        {"color": _COLORS, "size": ("6", "7", "8", "9", "10", "11", "12")},
    ),
    Department(
        "garden",
        "furniture",
        (
            ("coffee tables", "coffee table", 130),
            ("bookcases", "bookcase", 110),
            ("nightstands", "nightstand", 70),
            ("benches", "bench", 95),
        ),
        (
            "mid century",
            "fully assembled",
            "space saving",
            "scratch resistant",
            "hand crafted",
            "eco friendly",
        ),
        ("steel frame", "solid oak", "hidden storage", "matte finish", "adjustable feet"),
        ("living rooms", "small apartments", "guest bedrooms", "narrow hallways"),
        {
            "color": ("black", "white", "walnut", "espresso", "grey", "ivory"),
            "size": ("60cm", "80cm", "100cm", "120cm", "150cm"),
        },
    ),
    Department(
        "garden",
        "home textiles",
        (
            ("area rugs", "area rug", 80),
            ("curtains", "curtain", 32),
            ("blankets", "blanket", 36),
            ("cushion covers", "cushion cover", 15),
        ),
        ("machine washable", "double sided", "fade resistant", "super soft", "hand woven", "flame retardant"),
        ("tassel trim", "recycled fibers", "geometric print", "linen blend", "reinforced seams"),
        ("living rooms", "covered patios", "baby nurseries", "holiday cabins"),
        {"color": _COLORS, "size": ("small", "medium", "large", "oversized", "mini")},
    ),
    Department(
        "grocery",
        "snacks",
        (
            ("granola bars", "granola bars", 14),
            ("cookies", "cookies", 11),
            ("trail mixes", "trail mix", 16),
            ("rice cakes", "rice cakes", 8),
        ),
        ("gluten free", "low sugar", "high protein", "non gmo", "oven baked", "kosher certified"),
        ("whole grains", "real fruit", "sea salt", "chia seeds", "resealable bags"),
        ("lunch boxes", "road trips", "gift baskets", "movie nights"),
        {"flavor": ("honey", "cinnamon", "chocolate", "maple", "peanut", "apple", "ginger"), "size": _PACKS},
    ),
    Department(
        "grocery",
        "drinks",
        (
            ("herbal teas", "herbal tea", 12),
            ("protein shakes", "protein shake", 27),
            ("sparkling waters", "sparkling water", 15),
            ("smoothie mixes", "smoothie mix", 21),
        ),
        ("caffeine free", "low calorie", "fair trade", "shelf stable", "small batch", "certified organic"),
        ("natural flavors", "added vitamins", "recyclable packaging", "live cultures", "monk fruit"),
        ("busy mornings", "summer picnics", "office pantries", "quiet evenings"),
        {"flavor": ("mango", "lemon", "peach", "mint", "vanilla", "cherry", "ginger"), "size": _PACKS},
    ),
)

BRAND_STARTS = ("Al", "Bren", "Cor", "Dal", "Ever", "Fen", "Hal", "Kes", "Lor", "Mar", "Nor", "Sel", "Wil")
BRAND_ENDS = ("brook", "dale", "field", "ford", "haven", "mere", "stead", "ton", "vale", "wick")
