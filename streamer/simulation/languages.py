"""The languages of posts, bios and group names. Their vocabularies have equal sizes and no word in common."""

from zlib import crc32

import numpy as np

from streamer.arrays import Array
from streamer.simulation.config import Shape
from streamer.simulation.random import RandomStream, create_rng, sample_zipf
from streamer.simulation.vocabulary import generate_pseudowords, load_word_lists

KEYWORDS_PER_TOPIC = 10
TOPIC_COUNT = 60
WORDS_PER_TOPIC = 300
_STOP_WORD_COUNT = 200
_PHRASE_TEMPLATE_PROBABILITIES = {
    "{rare}": 0.2,
    "{first} {rare}": 0.15,
    "{first} {second}": 0.15,
    "{first} {second} {rare}": 0.1,
    "{rare_title}": 0.1,
    "{rare_title} {first_title}": 0.15,
    "#{rare}": 0.06,
    "#{first_title}{rare_title}": 0.05,
    "https://{rare}.example/{first}": 0.04,
}


class Language:
    """The vocabulary of one language. The default language has English function words and topic keywords.

    Attributes:
        common_words: The words in descending order of frequency.
        topic_words: By topic and rank, a word.
        topic_keywords: By topic, its first `KEYWORDS_PER_TOPIC` words.
        phrases: Distinctive tokens, from which owners and communities take theirs.
        fillers: The interjections that are part of an owner's style.
    """

    def __init__(
        self, rng: np.random.Generator, common_words: list[str], fillers: list[str], phrase_count: int, is_default: bool
    ) -> None:
        self.is_default = is_default
        self.common_words = common_words
        self.fillers = fillers
        self.topic_words = _generate_topic_words(rng, common_words, has_real_keywords=is_default)
        self.topic_keywords: list[list[str]] = self.topic_words[:, :KEYWORDS_PER_TOPIC].tolist()
        self.phrases = _generate_phrases(rng, common_words, phrase_count)

    def translate_text(self, text: str) -> str:
        """Return the English `text` in this language, with a fixed frequent word for each of its words."""
        if self.is_default:
            return text
        return " ".join(self.common_words[crc32(word.encode()) % _STOP_WORD_COUNT] for word in text.split())


def generate_languages(config: Shape) -> list[Language]:
    """Return `config.languages` languages, the default one first."""
    word_lists = load_word_lists()
    rng = create_rng(config.seed, RandomStream.TEXT)
    common_words = word_lists.common_words + generate_pseudowords(rng, config.vocabulary)
    languages = [Language(rng, common_words, word_lists.fillers, config.vocabulary, is_default=True)]

    rng = create_rng(config.seed, RandomStream.LANGUAGE_VOCABULARIES)
    used_words = {*common_words, *word_lists.fillers, *word_lists.roles, *languages[0].topic_words.ravel().tolist()}
    filler_count = len(word_lists.fillers)
    for _ in range(1, config.languages):
        words = _generate_unused_words(rng, filler_count + len(common_words), used_words)
        languages.append(Language(rng, words[filler_count:], words[:filler_count], config.vocabulary, is_default=False))
    return languages


def _generate_unused_words(rng: np.random.Generator, count: int, used_words: set[str]) -> list[str]:
    """Return `count` pseudowords that are not in `used_words`, and add them to it."""
    words: list[str] = []
    while len(words) < count:
        words += [word for word in generate_pseudowords(rng, count - len(words)) if word not in used_words]
    used_words.update(words)
    return words


def _generate_topic_words(rng: np.random.Generator, common_words: list[str], has_real_keywords: bool) -> Array:
    """Return a row of words for each topic: those of a real topic if `has_real_keywords`, then `common_words`."""
    indices = sample_zipf(rng.random((TOPIC_COUNT, WORDS_PER_TOPIC)), len(common_words), offset=2000)
    topic_words = np.array(common_words, object)[indices]
    if not has_real_keywords:
        return topic_words
    real_topics = list(load_word_lists().topics.values())
    for topic in range(TOPIC_COUNT):
        real_words = rng.permutation(real_topics[topic % len(real_topics)]).tolist()
        topic_words[topic, : len(real_words)] = real_words
    return topic_words


def _generate_phrases(rng: np.random.Generator, common_words: list[str], count: int) -> list[str]:
    """Return `count` distinctive tokens: rare words, word sequences, proper names, hashtags and links."""
    words = np.array(common_words, object)
    rare_words = rng.choice(words[_STOP_WORD_COUNT:], count)
    first_words = words[sample_zipf(rng.random(count), len(words), offset=30)]
    second_words = words[sample_zipf(rng.random(count), len(words), offset=30)]
    templates = np.array(list(_PHRASE_TEMPLATE_PROBABILITIES), object)
    chosen_templates = rng.choice(templates, count, p=list(_PHRASE_TEMPLATE_PROBABILITIES.values()))
    return [
        template.format(rare=rare, first=first, second=second, rare_title=rare.title(), first_title=first.title())
        for template, rare, first, second in zip(chosen_templates, rare_words, first_words, second_words, strict=True)
    ]
