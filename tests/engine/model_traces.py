"""Test data for erasure: the accounts of one club, with words that no other account uses, and a search of a model."""

import numpy as np
from xxhash import xxh32_intdigest

from streamer.comparison.interests import InterestComparator
from streamer.comparison.names.comparator import NameComparator
from streamer.comparison.profiles import ProfileComparator
from streamer.comparison.text_ngrams.entity_counts import count_entity_ngrams
from streamer.similarity.term_counts import count_behaviour_terms
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard
from tests.events import build_post, build_profile, encode_json_records

CLUB_NETWORK = "secretclub"
CLUB_WORDS = ["zyxwort", "quibblenash", "vormelisk", "drazzlefen"]
CLUB_TEXT = " ".join([*CLUB_WORDS * 5, f"#{CLUB_WORDS[0]}"])
CLUB_ACCOUNTS = [f"{CLUB_NETWORK}/member{number}" for number in range(24)]


def build_club_events():
    """Return enough records for the club's words to label a topic, and for its network to have a centroid."""
    profiles = [build_profile(name, handle="zyxwortqq", bio=" ".join(CLUB_WORDS)) for name in CLUB_ACCOUNTS]
    posts = [build_post(name, f"p{day}", CLUB_TEXT, day) for name in CLUB_ACCOUNTS for day in (0, 3, 6)]
    return encode_json_records(profiles + posts)


def find_club_traces(model):
    """Return the names of the arrays of `model` that hold a word, a term or the network of the club."""
    club_hashes = _compute_club_hashes()
    array_names = set()
    for group_name, group in model.parameters.items():
        for field, array in group.items():
            if array.dtype.kind == "U":
                has_trace = CLUB_NETWORK in array.ravel().tolist()
            elif array.dtype == np.uint8:
                has_trace = any(word.encode() in array.tobytes() for word in CLUB_WORDS)
            else:
                values = np.cumsum(array, dtype=np.uint32) if field == "gaps" else array
                has_trace = array.dtype.kind in "iu" and np.isin(values, club_hashes).any()
            if has_trace:
                array_names.add(f"{group_name}/{field}")
    return array_names


def _compute_club_hashes():
    """Return the term hashes of the club's words and whole handle in each vocabulary, and its network's hash."""
    shard = Shard()
    records = encode_json_records([build_post("any/one", "p", f"{' '.join(CLUB_WORDS)} #{CLUB_WORDS[0]}", None)])
    updates, _ = EventEncoder().encode_records(records)
    shard.apply_updates(updates)
    account_indices = shard.get_all_indices()
    return np.concatenate(
        [
            InterestComparator.count_terms(shard, account_indices).terms.data,
            count_entity_ngrams(shard, account_indices).terms.data,
            count_behaviour_terms(shard, account_indices, ["any"])[0].data,
            ProfileComparator.count_terms([{"bio": " ".join(CLUB_WORDS)}]).terms.data,
            NameComparator.count_terms([{"handle": "zyxwortqq"}]).terms.data[-1:],
            [xxh32_intdigest(CLUB_NETWORK.encode())],
        ]
    )
