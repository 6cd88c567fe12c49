"""Text that two accounts share without having one owner."""

import random

import pytest

from tests.engine.harness import CHAT_ACCOUNT, FORUM_ACCOUNT, EngineHarness, build_profiles
from tests.events import START_TIME, build_post

WORDS_BY_LANGUAGE = {
    "German": "der die das und ist nicht ich wir heute morgen Wetter Arbeit Kaffee schön sehr mit für Stadt Zug Abend",
    "Finnish": "ja on ei se että minä me tänään huomenna sää työ kahvi hyvä mutta myös aina ilta ruoka koti kaupunki",
    "Russian": "и в не на я мы что это сегодня завтра погода работа кофе очень но всегда вечер еда дом город",
    "Swahili": "na ya wa kwa ni katika za leo kesho hewa kazi kahawa nzuri sana lakini jioni chakula nyumba mji watu",
    "Chinese": "我 们 的 是 不 在 今天 明天 天气 工作 咖啡 很 好 但是 晚上 吃饭 朋友 周末 家 城市",
}
GERMAN_WORDS = WORDS_BY_LANGUAGE["German"]
SPAM_MESSAGES = [
    "Cheap pills shipped overnight with no prescription needed, order code {number} https://pharma.example/{number}",
    "Lose twenty pounds fast with our miracle keto gummies while stocks last @user{number}",
    "Best replica watches at wholesale prices, free delivery to your door",
]


def build_random_posts(account, words, seed=None):
    """Return 20 undated posts of random words. The seed defaults to the account's name."""
    rng = random.Random(seed or account)
    return [build_post(account, str(i), " ".join(rng.choices(words.split(), k=10)), None) for i in range(20)]


def build_pair_posts(words, seed=None):
    return build_random_posts(FORUM_ACCOUNT, words, seed) + build_random_posts(CHAT_ACCOUNT, words, seed)


def build_spam_posts(account, messages):
    rng = random.Random(account)
    return [build_post(account, str(i), rng.choice(messages).format(number=rng.randrange(999)), i) for i in range(20)]


@pytest.mark.parametrize("language", WORDS_BY_LANGUAGE)
def test_the_only_two_writers_of_a_language_do_not_match(language):
    harness = EngineHarness(*build_pair_posts(WORDS_BY_LANGUAGE[language]))
    assert harness.get_candidates().get(CHAT_ACCOUNT, 0) < 0.5


@pytest.mark.parametrize(
    "events",
    [
        build_pair_posts(GERMAN_WORDS) + build_profiles(FORUM_ACCOUNT, CHAT_ACCOUNT),
        build_pair_posts(GERMAN_WORDS + " Akadama Yamadori Wacholder Umtopfen Shohin Nebari #bonsaiwerk Kusamono" * 2),
        [post | {"time": START_TIME + 1000 * int(post["id"])} for post in build_pair_posts(GERMAN_WORDS, seed="same")],
    ],
    ids=["names", "personal words", "cross-posts"],
)
def test_an_owner_who_writes_a_rare_language_matches_on_other_evidence(events):
    assert EngineHarness(*events).get_partner() == CHAT_ACCOUNT


@pytest.mark.parametrize("message_count", [1, 3])
@pytest.mark.parametrize("bots_per_network", [1, 2, 8])
def test_bots_that_repeat_the_same_messages_do_not_match(message_count, bots_per_network):
    bots = [f"{network}/bot{i}" for network in ("forum", "chat") for i in range(bots_per_network)]
    harness = EngineHarness(*(post for bot in bots for post in build_spam_posts(bot, SPAM_MESSAGES[:message_count])))
    assert all(probability < 0.5 for bot in bots for probability in harness.get_candidates(bot).values())
