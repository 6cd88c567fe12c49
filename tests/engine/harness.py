"""An engine under test, and builders for the events of a few accounts.

By default those accounts are linked among a small simulated background population.
"""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from streamer.engine import Engine
from streamer.settings import Settings
from streamer.simulation import Shape, World
from tests.events import build_follow, build_label, build_post, build_profile

FORUM_ACCOUNT = "forum/41"
CHAT_ACCOUNT = "chat/u3"
OTHER_CHAT_ACCOUNT = "chat/u8"
POST_TEXTS = [
    "bonsai juniper repotting akadama",
    "wiring a shohin maple in Omiya",
    "nebari and jin on the yamadori pine",
]
POST_COUNT = 9
FRIEND_COUNT = 8

_MODEL_DIRECTORY = TemporaryDirectory()


@cache
def build_background():
    """Return the background population's records, and the path of a model trained on them."""
    dataset = World(Shape(accounts=200, events=4000, networks=2, vocabulary=2000))
    records = dataset.records() + dataset.labels()
    engine = Engine()
    engine.add(records)
    engine.settle()
    model_path = Path(_MODEL_DIRECTORY.name) / "background.npz"
    model_path.write_bytes(engine.model.encode())
    return records, str(model_path)


class EngineHarness:
    """An engine, and in `tables` the tables that a subscriber builds from its changes.

    With a background the model is pinned: a refit rebuilds all state, and so would hide a bug in an incremental update.
    Accounts are given by name, and `network` is a target network that defaults to the other of forum and chat.
    """

    def __init__(self, *events, with_background=True, **settings):
        records, model_path = build_background() if with_background else ([], "")
        self.engine = Engine(Settings(**{"model": model_path} | settings))
        self.tables = {}
        self.apply_events(*records, *events)

    def apply_events(self, *events):
        """Add `events`, settle, and assert the invariants of the output tables. Returns the harness."""
        assert self.engine.add(events) == []
        for table, key, value in self.engine.settle():
            rows = self.tables.setdefault(table, {})
            previous = rows.pop(key, None)
            if value:
                assert previous is None or value.version >= previous.version
                rows[key] = value
        for table, rows in self.engine.tables.items():
            assert self.tables.get(table, {}) == rows
        assert self.engine.settle() == []
        for key, match in self.tables.get("matches", {}).items():
            account, _, _ = key.rpartition("/")
            assert self.get_partner(f"{match.other_network}/{match.other_account}", match.network) == account
        return self

    def get_match(self, account=FORUM_ACCOUNT, network=None):
        """Return the account's row of `matches`, or None."""
        return self.tables.get("matches", {}).get(_format_row_key(account, network))

    def get_partner(self, account=FORUM_ACCOUNT, network=None):
        """Return the name of the matched account, or None."""
        match = self.get_match(account, network)
        return match and f"{match.other_network}/{match.other_account}"

    def get_candidates(self, account=FORUM_ACCOUNT, network=None):
        """Return each candidate's probability by name, most probable first."""
        row = self.tables.get("candidates", {}).get(_format_row_key(account, network))
        if not row:
            return {}
        return {f"{row.other_network}/{candidate.account}": candidate.probability for candidate in row.candidates}

    def get_best_candidate(self):
        """Return the name of the most probable candidate of FORUM_ACCOUNT."""
        return next(iter(self.get_candidates()))

    def explain_pair(self, account=FORUM_ACCOUNT, other_account=CHAT_ACCOUNT):
        """Return the linker's explanation of the pair."""
        keys = [self.engine.key(*name.split("/", 1)) for name in (account, other_account)]
        return self.engine.linker.explain(*keys)

    def get_weights(self, account=FORUM_ACCOUNT, other_account=CHAT_ACCOUNT):
        """Return the pair's match weight for each kind of evidence that it has."""
        explanation = self.explain_pair(account, other_account)
        return {evidence.kind: evidence.weight for evidence in explanation.evidence if evidence.weight is not None}


def _format_row_key(account, network):
    default_network = "chat" if account.startswith("forum/") else "forum"
    return f"{account}/{network or default_network}"


def build_profiles(*accounts, day=0, handle="xq_bonsai77", name="Annika Lindqvist-Oyelaran"):
    """Return the same profile for each account."""
    return [build_profile(account, day, handle=handle, name=name) for account in accounts]


def build_posts(*accounts, day=0, texts=POST_TEXTS):
    """Return the same daily posts for each account."""
    return [
        build_post(account, f"{day}.{i}", texts[i % len(texts)], day + i)
        for account in accounts
        for i in range(POST_COUNT)
    ]


def build_friend_labels():
    """Return confirmed labels on the accounts that `build_follows` follows."""
    return [build_label(f"forum/f{i}", f"chat/f{i}", True) for i in range(FRIEND_COUNT)]


def build_follows(*accounts):
    """Return mutual follows between each account and the same friends."""
    return [build_follow(account, f"f{i}", mutual=True) for account in accounts for i in range(FRIEND_COUNT)]


def build_duplicates(*accounts):
    """Return the same profile and posts for each account."""
    return build_profiles(*accounts) + build_posts(*accounts)


def build_pair_with_all_evidence():
    """Return events that give FORUM_ACCOUNT and CHAT_ACCOUNT the same profile, posts and labelled friends."""
    pair = (FORUM_ACCOUNT, CHAT_ACCOUNT)
    return [*build_duplicates(*pair), *build_friend_labels(), *build_follows(*pair)]
