"""Say a ScienceWorld task in other ways, with the game's words for things and `focus`, and no hint."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from numpy.random import Generator

from taskperturb_envs.core.seeding import shuffled
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.worlds.scienceworld.descriptions import worded

_OPENINGS = ("You need to", "Please", "Your job is to", "The goal is to", "I would like you to")
_CHANGE = (
    "Focus on the substance before anything else, and then do what it takes to change its state of matter.",
    "Start by focusing on the substance. After that, make its state of matter change.",
    "Once you have focused on the substance, act so that it passes into another state of matter.",
)
_POWER = (
    "Focus on the {component} first, and then build an electrical circuit that switches it on.",
    "Start by focusing on the {component}. After that, power it with an electrical circuit.",
    "Once you have focused on the {component}, put together an electrical circuit that makes it run.",
)
_MEASURE = (
    "Focus on the thermometer first, and on the {substance} second.",
    "Start by focusing on the thermometer. After that, focus on the {substance}.",
)
_BOXES = ("You will find the boxes around the {box_room}.", "Both boxes are around the {box_room}.")
_SEEDS = ("There are seeds in the {room}.", "The {room} is where the seeds are.")
_ANIMALS = ("You will find the animals in the '{room}' location.", "The '{room}' location has the animals.")
_PAINT = ("make {color} paint by chemistry.", "produce {color} paint, using chemistry.")
# For each form, the choices for each sentence in turn. The first goes on from an opening.
SENTENCES: dict[str, tuple[tuple[str, ...], ...]] = {
    "boil": (
        ("{action} some {substance}.", "make {substance} {action}."),
        (
            "If a compound has no boiling point, combusting it counts too.",
            "A compound that lacks a boiling point may be combusted instead.",
        ),
        _CHANGE,
    ),
    "melt or freeze": (("{action} some {substance}.", "make {substance} {action}."), _CHANGE),
    "change state": (
        ("bring {substance} into a different state of matter.", "alter the state of matter of {substance}."),
        _CHANGE,
    ),
    "temperature": (
        (
            "take the temperature of {substance}, found around the {room}.",
            "find out what temperature the {substance} around the {room} has.",
        ),
        _MEASURE,
        (
            "Put it in the {boxes:first} box if it is above {threshold} degrees celsius, "
            "and in the {boxes:second} box if it is below.",
            "Below {threshold} degrees celsius, it belongs in the {boxes:second} box. "
            "Above that, it belongs in the {boxes:first} box.",
        ),
        _BOXES,
    ),
    "melting point": (
        (
            "find the melting point of {substance}, which is around the {room}.",
            "measure the temperature at which the {substance} around the {room} melts.",
        ),
        _MEASURE,
        (
            "Then focus on the {boxes:first} box if its melting point is above {threshold} degrees celsius, "
            "or on the {boxes:second} box if it is below.",
            "For a melting point below {threshold} degrees celsius, focus on the {boxes:second} box. "
            "For one above that, focus on the {boxes:first} box.",
        ),
        _BOXES,
    ),
    "power": (("get the {component} to turn on.", "supply power to the {component}."), _POWER),
    "power from a source": (
        (
            "get the {component} to turn on with a {source} power source.",
            "run the {component} from a source of power that is {source}.",
        ),
        _POWER,
    ),
    "conductivity": (
        (
            "find out whether {substance} conducts electricity.",
            "test {substance} for electrical conductivity.",
        ),
        (
            "You will find the {substance} around the {room}. Focus on it first.",
            "Start by focusing on the {substance}, which is around the {room}.",
        ),
        (
            "Put it in the {boxes:first} box if it conducts, and in the {boxes:second} box if it does not.",
            "A nonconductor goes in the {boxes:second} box, and a conductor in the {boxes:first} box.",
        ),
    ),
    "find": (
        ("locate any {thing}.", "look for one {thing}."),
        (
            "Focus on it, and then take it to the {box} box in the {room}.",
            "Once you have focused on it, put it in the {box} box, which is in the {room}.",
            "The {box} box in the {room} is where it must go, but focus on it before you move it.",
        ),
    ),
    "grow a plant": (
        ("raise a {crop} from seed.", "start from a seed and grow a {crop}."),
        _SEEDS,
        (
            "Focus on a seed first, and then change its surroundings so that it grows to the {stage} stage.",
            "Once you have focused on a seed, alter the environment so that the plant grows until it is in "
            "the {stage} life stage.",
        ),
    ),
    "grow a fruit": (
        ("produce a {crop} by growing it.", "cultivate a {crop}."),
        (
            "To get fruit, you must grow several plants and have them crosspollinated.",
            "Fruit comes only once several plants have been grown and crosspollinated.",
        ),
        _SEEDS,
        ("Finish by focusing on the {crop} that you grew.", "Once the {crop} has grown, focus on it."),
    ),
    "mix": (
        ("make '{substance}' by chemistry.", "produce the substance '{substance}', using chemistry."),
        (
            "There may be a recipe, and some of the ingredients, near the {room}.",
            "Near the {room}, you might find a recipe and a part of the ingredients.",
        ),
        ("Finish by focusing on the {substance}.", "Once you have the {substance}, focus on it."),
    ),
    "secondary paint": (
        _PAINT,
        ("Finish by focusing on the {color} paint.", "Once you have the {color} paint, focus on it."),
    ),
    "tertiary paint": (
        _PAINT,
        (
            "On the way, focus on the intermediate paint of a secondary color that you have made.",
            "Part-way through, you will have made an intermediate paint (a secondary color): focus on it.",
        ),
        (
            "At the very end, focus on the {color:secondary} paint.",
            "Once everything is done, focus on the {color:secondary} paint.",
        ),
    ),
    "life span": (
        (
            "work out which animal has the {superlative} life span, and focus on it.",
            "focus on the animal whose life span is the {superlative}.",
        ),
        _ANIMALS,
    ),
    "life spans": (
        (
            "focus on two animals in turn: the one with the {order:first} life span, "
            "and after it the one with the {order:second}.",
            "focus first on the animal whose life span is the {order:first}, "
            "and second on the one whose life span is the {order:second}.",
        ),
        _ANIMALS,
    ),
    "animal stages": (
        (
            "focus on each of the {count} life stages of the {animal}.",
            "focus in turn on the {count} stages in the life of the {animal}.",
        ),
        ("Go from the earliest to the latest.", "Begin with the earliest, and keep their order."),
    ),
    "plant stages": (
        (
            "focus on each life stage of the {plant} plant.",
            "focus in turn on the stages in the life of the {plant} plant.",
        ),
        (
            "Go from the {order:first} to the {order:second}.",
            "Take them in order, beginning with the {order:first} and ending with the {order:second}.",
        ),
        ("You will find the plants {room}.", "Look for the plants {room}."),
    ),
    "planes": (
        (
            "compare the two inclined planes ({planes}) to see which has the {superlative} {measure}.",
            "find out which inclined plane, of the two ({planes}), has the {superlative} {measure}.",
        ),
        (
            "When your experiment is over, focus on that plane.",
            "Do your experiment, and then focus on the plane that has the {superlative} {measure}.",
        ),
    ),
    "genetics": (
        (
            "find out if the trait {trait} is dominant or recessive in the {species} plant.",
            "work out whether, in the {species} plant, {trait} is a recessive or a dominant trait.",
        ),
        (
            "Focus on the {boxes:first} box if it is dominant, and on the {boxes:second} box if recessive.",
            "For a recessive trait, focus on the {boxes:second} box. "
            "For a dominant one, focus on the {boxes:first} box.",
        ),
    ),
}


def paraphrases(goal: Goal, rng: Generator) -> Iterator[Task]:
    for sentences in shuffled(product(_OPENINGS, *SENTENCES[goal.form]), rng):
        yield worded(goal, " ".join(sentences))
