"""Classifies how much a data set depends on graph evidence, which decides how its labels are held out."""

from enum import Enum, auto

import numpy as np

from streamer.comparison.graph.adjacency import EDGE_FLAG_BITS
from streamer.comparison.graph.comparator import GraphComparator
from streamer.scoring.collective_linker import CollectiveLinker
from streamer.state.evidence_level import EvidenceLevel

MIN_COMMON_FRACTION = 0.05
"""A kind of evidence is common if this fraction of the accounts has it. So one account does not change the training."""


class GraphRole(Enum):
    """Whether graph evidence is common, and whether any other kind is."""

    ABSENT = auto()
    ONLY_EVIDENCE = auto()
    WITH_OTHER_EVIDENCE = auto()


def classify_graph_role(linker: CollectiveLinker) -> GraphRole:
    """Return the role of graph evidence among the accounts that are not bare.

    Only an edge to a probable anchor link counts: to an account that is not bare, or that has a label.
    """
    scorer = linker.scorer
    if not linker.has_graph_evidence:
        return GraphRole.ABSENT
    can_be_anchor = scorer.evidence_levels[: len(linker.registry)] != EvidenceLevel.BARE
    accounts = np.flatnonzero(can_be_anchor)
    can_be_anchor[[index for index, _ in linker.matcher.constraints.must_links]] = True
    min_account_count = max(MIN_COMMON_FRACTION * len(accounts), 1)

    edges = linker.graph_comparator.graph.adjacency.view.take(accounts)
    anchor_counts = edges.filter_items(can_be_anchor[edges.data >> EDGE_FLAG_BITS]).size
    if np.count_nonzero(anchor_counts) < min_account_count:
        return GraphRole.ABSENT
    for kind in scorer.active_kinds:
        comparator = scorer.comparators[kind]
        is_common = np.count_nonzero(comparator.has_evidence(accounts)) >= min_account_count
        if is_common and comparator.name != GraphComparator.name:
            return GraphRole.WITH_OTHER_EVIDENCE
    return GraphRole.ONLY_EVIDENCE
