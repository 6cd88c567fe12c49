"""Emits the changed rows of the `matches` and `candidates` tables."""

from datetime import UTC, datetime
from math import log

import numpy as np

from streamer.arrays import Array, union_sorted
from streamer.arrays.index_queue import IndexQueue
from streamer.arrays.types import AccountIndices, VertexIndices
from streamer.assignment.candidate_ranking import RankedCandidates, VertexMatches, find_matches, rank_candidates
from streamer.assignment.matcher import DECLARED_KIND, Matcher
from streamer.assignment.published_rows import PublishedCandidates, PublishedMatches
from streamer.assignment.withdrawals import classify_withdrawals
from streamer.outputs import Candidate, Candidates, Match, MatchTombstone, Output, format_row_key

_CLASSIFICATION_BATCH_SIZE = 8192


class ChangeEmitter:
    """Turns the changes in a matcher into output rows. `published_rows.py` defines a change, and a major one.

    With several tasks, the resolver emits all matches, and each task the candidates of its own accounts.
    """

    def __init__(self, matcher: Matcher, model_id: str) -> None:
        self._matcher = matcher
        self._model_id = model_id
        self._matches = PublishedMatches(len(matcher.evidence_kinds))
        self._candidates = PublishedCandidates()
        self._pending_tombstones: list[Output] = []
        self._due_vertices = IndexQueue()  # Both of their rows are emitted next, if they have changed.
        self._due_matches = IndexQueue()  # The vertices of which only the match is.
        self._deferred_vertices = IndexQueue()  # They may have a minor change.
        self._rematched_vertices = IndexQueue()  # Those of other tasks whose match was added, replaced or withdrawn.
        self.completed_count = 0
        """How many of `Matcher.changed_vertices` so far, oldest first, have been emitted or deferred."""

    @property
    def minor_change_count(self) -> int:
        """The number of vertices whose rows may have a deferred minor change."""
        return len(self._deferred_vertices)

    def schedule_minor_changes(self, count: int) -> None:
        """Have `pop_outputs` return the minor changes of the `count` vertices that have waited longest."""
        self._due_vertices.push_indices(self._deferred_vertices.pop_indices(count))

    def remove_accounts(self, account_indices: AccountIndices) -> None:
        """Queue tombstones for these accounts' rows. Call it while the registry still has their names."""
        self._reserve_vertices()
        vertices = self._matcher.graph.get_account_vertices(account_indices)
        for key in self._format_keys(vertices[self._matches.partner_vertices[vertices] >= 0]):
            self._pending_tombstones.append(MatchTombstone(key, "removed"))
        for key in self._format_keys(vertices[self._candidates.vertices[vertices, 0] >= 0]):
            self._pending_tombstones.append(Output("candidates", key, None))
        self._matches.partner_vertices[vertices] = -1
        self._candidates.vertices[vertices] = -1

    def delist_hidden_accounts(self, account_indices: AccountIndices) -> None:
        """Give high priority to each published list that has one of these accounts, if that is not discoverable.

        The account's pairs do not lead to all of them: a list whose change is deferred can have a removed pair.
        """
        matcher = self._matcher
        hidden_indices = account_indices[~matcher.registry.is_discoverable[account_indices]]
        if not len(hidden_indices):
            return
        self._reserve_vertices()
        hidden_vertices = matcher.graph.get_account_vertices(hidden_indices)
        hidden_vertices = hidden_vertices[self._candidates.was_listed[hidden_vertices]]
        if not len(hidden_vertices):
            return
        self._candidates.was_listed[hidden_vertices] = False
        queues = (matcher.changed_vertices, self._due_vertices, self._deferred_vertices)
        outdated_vertices = union_sorted(*(queue.list_indices() for queue in queues))
        is_affected = np.isin(self._candidates.vertices.take(outdated_vertices, axis=0), hidden_vertices).any(axis=1)
        matcher.high_priority_vertices.push_indices(outdated_vertices[is_affected])

    def pop_outputs(self, limit: int | None, high_priority_only: bool, defer_minor: bool = False) -> list[Output]:
        """Return the changed rows of up to `limit` vertices, high priority first. It is empty only if none remain.

        With `defer_minor`, a minor change of low priority waits for `schedule_minor_changes`.
        """
        matcher = self._matcher
        self._reserve_vertices()
        outputs = self._pending_tombstones
        self._pending_tombstones = []
        while queue := self._select_queue(high_priority_only, defer_minor):
            vertices = queue.pop_indices(limit)
            previous_partners = self._matches.partner_vertices[vertices]
            if matcher.task.is_resolver:
                outputs += self._emit_matches(vertices)
            # A match is added or withdrawn with its list, on which hysteresis relies.
            is_rematched = self._matches.partner_vertices[vertices] != previous_partners
            is_owned = matcher.are_owned(matcher.graph.get_accounts(vertices))
            self._rematched_vertices.push_indices(vertices[is_rematched & ~is_owned])
            outputs += self._emit_candidates(vertices[is_owned & (is_rematched | (queue is not self._due_matches))])
            if outputs and limit is not None:
                break
        if not (matcher.high_priority_vertices or self._due_vertices or self._due_matches):
            self.completed_count = matcher.changed_vertices.popped_count
        return outputs

    def pop_rematched_keys(self) -> Array:
        """Return the keys of the vertices whose owners must call `emit_candidates` after the latest `pop_outputs`."""
        return self._matcher.graph.vertex_keys[self._rematched_vertices.pop_indices()]

    def emit_candidates(self, vertex_keys: Array) -> list[Output]:
        """Return the changed `candidates` rows of those vertices that this task owns."""
        vertices = self._matcher.filter_owned_vertices(self._matcher.graph.get_or_add_keyed_vertices(vertex_keys))
        self._matcher.ensure_capacity()
        self._reserve_vertices()
        return self._emit_candidates(vertices)

    def _reserve_vertices(self) -> None:
        vertex_capacity = len(self._matcher.graph.incidence.degrees)
        self._matches.reserve_vertices(vertex_capacity)
        self._candidates.reserve_vertices(vertex_capacity)

    def _select_queue(self, high_priority_only: bool, defer_minor: bool) -> IndexQueue | None:
        """Return the queue of the vertices to emit next, or None if there are none."""
        changed_vertices = self._matcher.changed_vertices
        queues = [self._matcher.high_priority_vertices]
        if not high_priority_only:
            queues += [self._due_vertices, self._due_matches]
            if not defer_minor:
                queues += [changed_vertices, self._deferred_vertices]
            while changed_vertices and not any(queues):
                self._classify_changes(changed_vertices.pop_indices(_CLASSIFICATION_BATCH_SIZE))
        return next(filter(None, queues), None)

    def _classify_changes(self, vertices: VertexIndices) -> None:
        """Make the rows of `vertices` that have a major change due, and defer the others."""
        matcher = self._matcher
        is_owned = matcher.are_owned(matcher.graph.get_accounts(vertices))
        is_due = is_owned & self._candidates.find_major_changes(vertices, matcher.graph)
        is_due |= matcher.must_link_vertices[vertices] >= 0
        self._due_vertices.push_indices(vertices[is_due])
        has_match = (self._matches.partner_vertices[vertices] >= 0) | (matcher.matched_vertices[vertices] >= 0)
        self._deferred_vertices.push_indices(vertices[~is_due & (is_owned | has_match)])
        vertices = vertices[~is_due & has_match]
        is_major = self._matches.find_changes(vertices, find_matches(matcher, vertices), major_only=True)
        self._due_matches.push_indices(vertices[is_major])

    def _emit_matches(self, vertices: VertexIndices) -> list[Output]:
        """Return the changed `matches` rows of `vertices`, and record them as published."""
        matches = find_matches(self._matcher, vertices)
        rows = np.flatnonzero(self._matches.find_changes(vertices, matches, major_only=False))
        if not len(rows):
            return []
        vertices = vertices[rows]
        matches = matches.select_rows(rows)
        is_matched = matches.partner_vertices >= 0
        outputs = self._build_match_tombstones(vertices[~is_matched])
        outputs += self._build_match_outputs(vertices[is_matched], matches.select_rows(is_matched))
        self._matches.store_rows(vertices, matches)
        return outputs

    def _emit_candidates(self, vertices: VertexIndices) -> list[Output]:
        """Return the changed `candidates` rows of `vertices`, and record them as published."""
        ranked = rank_candidates(self._matcher, vertices)
        rows = np.flatnonzero(self._candidates.find_changes(vertices, ranked))
        if not len(rows):
            return []
        ranked = RankedCandidates(ranked.vertices[rows], ranked.probabilities[rows])
        self._candidates.store_rows(vertices[rows], ranked)
        return self._build_candidate_outputs(vertices[rows], ranked)

    def _get_account_ids(self, vertices: VertexIndices) -> list[str]:
        return self._matcher.registry.account_ids[self._matcher.graph.get_accounts(vertices)].tolist()

    def _get_key_columns(self, vertices: VertexIndices) -> tuple[list[str], list[str], list[str]]:
        """Return the networks, the account ids and the target networks of `vertices`."""
        graph = self._matcher.graph
        registry = self._matcher.registry
        network_names = np.array(registry.networks, object)
        networks = network_names[registry.network_indices[graph.get_accounts(vertices)]].tolist()
        target_networks = network_names[graph.get_target_networks(vertices)].tolist()
        return networks, self._get_account_ids(vertices), target_networks

    def _format_keys(self, vertices: VertexIndices) -> list[str]:
        return list(map(format_row_key, *self._get_key_columns(vertices), strict=True))

    def _build_match_tombstones(self, vertices: VertexIndices) -> list[Output]:
        """Return the tombstone of each vertex's last published match."""
        if not len(vertices):
            return []
        partner_vertices = self._matches.partner_vertices[vertices].astype(np.int64)
        reasons = classify_withdrawals(self._matcher, vertices, partner_vertices, self._matches.is_label[vertices])
        return list(map(MatchTombstone, self._format_keys(vertices), reasons, strict=True))

    def _build_match_outputs(self, vertices: VertexIndices, matches: VertexMatches) -> list[Output]:
        """Return the `matches` outputs of `vertices`, each of which has a partner in `matches`."""
        timestamp = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        kinds = self._matcher.evidence_kinds
        outputs = []
        for network, account, other_network, other_account, probability, weights, is_must_link, is_corroborated in zip(
            *self._get_key_columns(vertices),
            self._get_account_ids(matches.partner_vertices),
            matches.probabilities.astype(float).round(4).tolist(),
            matches.weights.astype(float).round(2).tolist(),
            matches.is_must_link.tolist(),
            matches.is_corroborated.tolist(),
            strict=True,
        ):
            if not is_must_link:  # NaN is missing evidence.
                evidence = {kind: weight for kind, weight in zip(kinds, weights, strict=True) if weight == weight}
            elif probability == 1:  # A label.
                evidence = {}
            else:
                evidence = {DECLARED_KIND: round(log(probability / (1 - probability)), 2)}
            match = Match(
                network,
                account,
                other_network,
                other_account,
                probability,
                evidence,
                self._model_id,
                0,
                timestamp,
                is_corroborated,
            )
            outputs.append(Output("matches", format_row_key(network, account, other_network), match))
        return outputs

    def _build_candidate_outputs(self, vertices: VertexIndices, ranked: RankedCandidates) -> list[Output]:
        """Return the `candidates` outputs of `vertices`."""
        is_listed = ranked.vertices >= 0
        account_ids = self._get_account_ids(ranked.vertices[is_listed])
        probabilities = ranked.probabilities[is_listed].astype(float).round(4).tolist()
        candidates = list(map(Candidate, account_ids, probabilities, strict=True))
        ends = np.cumsum(is_listed.sum(axis=1)).tolist()
        outputs = []
        start = 0
        for network, account, other_network, end in zip(*self._get_key_columns(vertices), ends, strict=True):
            row = Candidates(network, account, other_network, candidates[start:end]) if start < end else None
            outputs.append(Output("candidates", format_row_key(network, account, other_network), row))
            start = end
        return outputs
