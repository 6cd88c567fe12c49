"""Runs each linking method, and its ablations and baselines, with the engine's own stages."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamer.arrays import Array, split_batches
from streamer.engine.linker import Linker
from streamer.engine.training import load_accounts, load_initial_model, train_linker
from streamer.evaluation.frui_baseline import is_frui_feasible, run_frui
from streamer.evaluation.ground_truth import AccountRef
from streamer.evaluation.pairs import Pair, Query, create_pair
from streamer.evaluation.results import Predictions
from streamer.evaluation.splits import Split, get_accounts_by_key
from streamer.outputs import Candidates, Match
from streamer.papers.friends.method import FriendsMethod
from streamer.papers.names_interests.accounts import AblationScheme
from streamer.papers.names_interests.method import NamesInterestsMethod, fit_model_parameters
from streamer.scoring.collective_linker import CollectiveLinker
from streamer.scoring.method import LinkingMethod
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.state.attributes import decode_profile
from streamer.state.shard import ACCOUNT_BATCH_SIZE, Shard
from streamer.topics.lda import fit_topics


class Experiment(NamedTuple):
    """A method, ablation or baseline, ready to run on one split."""

    name: str
    run: Callable[[], Predictions]


class ExperimentRunner:
    """Creates the experiments of `split`. `shard` is its training shard."""

    def __init__(self, shard: Shard, split: Split, settings: Settings) -> None:
        self._shard = shard
        self._split = split
        self._settings = settings
        self._keys_by_account = {account: key for key, account in get_accounts_by_key(shard).items()}
        self._balanced_pairs, _ = split.build_balanced_pairs()
        # Running a method sets these, and its variants depend on them.
        self._fused_evidence_kinds: list[str] = []
        self._friends_method: FriendsMethod | None = None

    def generate_experiments(self, method_name: str) -> Iterator[Experiment]:
        """Yield the method and then its variants, if they apply to the data. Run each before requesting the next."""
        generators = {
            "fused": self._generate_fused_experiments,
            "names-interests": self._generate_names_interests_experiments,
            "friends": self._generate_friends_experiments,
            "declared": self._generate_declared_experiments,
        }
        return generators[method_name]()

    def _generate_fused_experiments(self) -> Iterator[Experiment]:
        settings = replace(self._settings, method="fused")
        yield Experiment("fused", partial(self._run_method, settings))
        evidence_kinds = self._fused_evidence_kinds
        if len(evidence_kinds) > 1:
            for kind in evidence_kinds:
                ablation_settings = replace(settings, without=(*settings.without, kind))
                yield Experiment(f"fused, no {kind}", partial(self._run_method, ablation_settings))

    def _generate_names_interests_experiments(self) -> Iterator[Experiment]:
        settings = replace(self._settings, method="names-interests")
        get_topic_model = cache(lambda: fit_topics([self._shard]))

        def run_scheme(scheme: AblationScheme) -> Predictions:
            model = Model("names-interests", fit_model_parameters([self._shard], get_topic_model(), scheme))
            return self._run_model(settings, model)

        has_names = self._has_profile_field("name") or self._has_profile_field("handle")
        has_texts = any(self._shard.get_windows(batch).tokens.size.any() for batch in self._list_account_batches())
        applicability: dict[AblationScheme, bool] = {
            "published": has_names or has_texts,
            "no name": has_names and has_texts,
            "no interests": has_names and has_texts,
            "unweighted": has_names,
            "plain entropy": has_names,
        }
        for scheme, is_applicable in applicability.items():
            if is_applicable:
                name = "names-interests" if scheme == "published" else f"names-interests, {scheme}"
                yield Experiment(name, partial(run_scheme, scheme))

    def _generate_friends_experiments(self) -> Iterator[Experiment]:
        has_follows = any(self._shard.get_followed_keys(batch).size.any() for batch in self._list_account_batches())
        has_names = self._has_profile_field("name") or self._has_profile_field("handle")
        if not (has_follows and (self._split.labels or has_names)):
            return
        yield Experiment("friends", partial(self._run_method, replace(self._settings, method="friends")))
        method = self._friends_method
        assert method is not None
        if self._split.labels and is_frui_feasible(method):
            yield Experiment("FRUI", partial(run_frui, method, *self._get_balanced_pair_indices(method)))

    def _generate_declared_experiments(self) -> Iterator[Experiment]:
        if self._has_profile_field("bio") or self._has_profile_field("links"):
            yield Experiment("declared", partial(self._run_method, replace(self._settings, method="declared")))

    def _has_profile_field(self, field: str) -> bool:
        return any(decode_profile(attributes).get(field) for attributes in self._shard.attributes)

    def _list_account_batches(self) -> list[Array]:
        return split_batches(self._shard.get_all_indices(), ACCOUNT_BATCH_SIZE)

    def _run_method(self, settings: Settings) -> Predictions:
        """Train a model for `settings.method`, unless `settings.model` pins one, and link with it."""
        if settings.method == "fused" and settings.model:
            return self._run_model(settings, load_initial_model(settings))
        return self._run_linker(train_linker([self._shard], settings, similar=False))

    def _run_model(self, settings: Settings, model: Model) -> Predictions:
        linker = Linker(settings, model, similar=False)
        load_accounts(linker, self._shard, self._shard.get_all_indices())
        return self._run_linker(linker)

    def _run_linker(self, linker: Linker) -> Predictions:
        while not linker.is_converged:
            linker.run_step(ACCOUNT_BATCH_SIZE)

        method = linker.method
        if isinstance(method, CollectiveLinker):
            self._fused_evidence_kinds = [method.evidence_kinds[index] for index in method.scorer.active_kinds]
        elif isinstance(method, FriendsMethod):
            self._friends_method = method

        matches, candidate_lists = _collect_outputs(linker)
        return Predictions(matches, candidate_lists, self._score_balanced_pairs(method, matches))

    def _score_balanced_pairs(self, method: LinkingMethod, matches: dict[Pair, float]) -> Array:
        if not isinstance(method, (CollectiveLinker, NamesInterestsMethod, FriendsMethod)):
            return np.array([matches.get(pair, 0.0) for pair in self._balanced_pairs])
        first_indices, second_indices = self._get_balanced_pair_indices(method)
        is_known = (first_indices >= 0) & (second_indices >= 0)
        scores = np.full(len(self._balanced_pairs), -np.inf)
        scores[is_known] = method.score_pairs(first_indices[is_known], second_indices[is_known])
        return scores

    def _get_balanced_pair_indices(self, method: LinkingMethod) -> tuple[Array, Array]:
        """Return the indices in `method` of the balanced pairs' first and second accounts, or -1 where unknown."""
        first_keys = np.array([self._keys_by_account.get(pair.first, -1) for pair in self._balanced_pairs])
        second_keys = np.array([self._keys_by_account.get(pair.second, -1) for pair in self._balanced_pairs])
        return method.registry.key_index.get(first_keys), method.registry.key_index.get(second_keys)


def _collect_outputs(linker: Linker) -> tuple[dict[Pair, float], dict[Query, dict[str, float]]]:
    """Return the matches and the candidate lists that `linker` outputs."""
    matches = {}
    candidate_lists = {}
    for *_, row in linker.pop_outputs():
        if isinstance(row, Match):
            pair = create_pair(AccountRef(row.network, row.account), AccountRef(row.other_network, row.other_account))
            matches[pair] = row.probability
        elif isinstance(row, Candidates):
            query = Query(AccountRef(row.network, row.account), row.other_network)
            candidate_lists[query] = {candidate.account: candidate.probability for candidate in row.candidates}
    return matches, candidate_lists
