"""Who did what to whom: generated sentences whose meaning lies in their order alone."""

from itertools import product

import numpy as np

from posenc.data.datasets import Cases

_PEOPLE = ("Alice", "Bob", "the farmer", "the child")
_ANIMALS = ("the dog", "the cat", "the goat", "the goose")
_VERBS = ("chased", "followed", "watched", "found", "pushed")
_OPENINGS = ("", "today", "then", "at last", "once again")
_ENDINGS = ("", "outside", "at home")
_WORDS = tuple(
    sorted(set(" ".join((*_PEOPLE, *_ANIMALS, *_VERBS, *_OPENINGS, *_ENDINGS, "was by")).split()))
)

_PAIRS = {"train": 800, "test": 400}


def mirrored_sentences() -> dict[str, list[tuple[str, str]]]:
    """Training and test sentences, each labelled by whether a person or an animal acts.

    Every sentence is followed by its mirror, which has the same words and the other label, so a
    bag of words gets exactly half right. Passives keep "whoever comes first" from being the rule.
    """
    events = list(product(_OPENINGS, _PEOPLE, _VERBS, _ANIMALS, _ENDINGS, ("{}", "was {} by")))
    order = iter(np.random.default_rng(0).permutation(len(events)))
    parts: dict[str, list[tuple[str, str]]] = {part: [] for part in _PAIRS}
    for part, pairs in _PAIRS.items():
        for _ in range(pairs):
            opening, person, verb, animal, ending, voice = events[next(order)]
            for first, second in ((person, animal), (animal, person)):
                acts = first if voice == "{}" else second
                sentence = f"{opening} {first} {voice.format(verb)} {second} {ending}".strip()
                parts[part].append((sentence, "person" if acts == person else "animal"))
    return parts


def sentence_cases() -> tuple[Cases, Cases]:
    """The training and the test cases, with one channel for each word."""

    def as_cases(labelled: list[tuple[str, str]]) -> Cases:
        sentences, labels = zip(*labelled, strict=True)
        ids = [[_WORDS.index(word) for word in sentence.split()] for sentence in sentences]
        return Cases(
            source="Who did what to whom",
            values=np.eye(len(_WORDS))[np.concatenate(ids)],
            bounds=np.cumsum([0, *map(len, ids)]),
            columns=_WORDS,
            names=sentences,
            labels=labels,
            roles=dict.fromkeys(_WORDS, "target"),
        )

    parts = mirrored_sentences()
    return as_cases(parts["train"]), as_cases(parts["test"])
