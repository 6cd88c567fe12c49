"""The registry of the kinds of evidence that the collective linker combines."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from streamer.arrays import Ragged
from streamer.arrays.types import AccountIndices
from streamer.comparison.attributes.comparator import AttributeComparator
from streamer.comparison.comparator import Comparator
from streamer.comparison.declared_links.comparator import DeclaredLinkComparator
from streamer.comparison.graph.comparator import GraphComparator
from streamer.comparison.interests import InterestComparator
from streamer.comparison.names.collisions import REFERENCE_COLLISION_RATE
from streamer.comparison.names.comparator import NameComparator
from streamer.comparison.network_statistics import NetworkStatistics
from streamer.comparison.plugin_adapter import LoadedPlugin, PluginComparator
from streamer.comparison.profiles import ProfileComparator
from streamer.comparison.transitivity import TransitiveComparator
from streamer.comparison.translation.comparator import TranslationComparator
from streamer.entry_points import find_comparator_entry_points
from streamer.errors import UsageError
from streamer.scoring import feature_extraction
from streamer.scoring.feature_extraction import AccountBatch
from streamer.scoring.model import Model
from streamer.scoring.resource_limits import ResourceLimits
from streamer.settings import Settings
from streamer.state.account_registry import AccountRegistry
from streamer.state.shard import Shard


class ComparatorContext(NamedTuple):
    """The arguments from which a linker's comparators are created."""

    registry: AccountRegistry
    network_statistics: NetworkStatistics
    model: Model
    limits: ResourceLimits
    settings: Settings


class EvidenceKind(NamedTuple):
    """A kind of evidence: how its features are extracted, and which comparator receives them."""

    name: str  # That of its comparator.
    extract_features: Callable[[AccountBatch], dict[str, Ragged]]  # The column names must be unique among all kinds.
    create_comparator: Callable[[ComparatorContext], Comparator]
    get_top_k: Callable[[ResourceLimits], int]  # The length of a candidate list.
    is_optional: bool = False  # If so, a vertex has capacity for its list only if the model has a group of its name.


def _create_name_comparator(context: ComparatorContext) -> NameComparator:
    parameters = context.model.parameters.get(NameComparator.name, {})
    collision_rate = float(parameters.get("collision_rate", REFERENCE_COLLISION_RATE))
    return NameComparator(context.registry, context.network_statistics, collision_rate)


def _create_interest_comparator(context: ComparatorContext) -> InterestComparator:
    limits = context.limits
    comparator = InterestComparator(
        context.registry, limits.indexed_term_count, limits.max_terms, limits.has_text_ngrams
    )
    comparator.load_parameters(context.model.parameters.get(InterestComparator.name, {}))
    return comparator


def _create_attribute_comparator(context: ComparatorContext) -> AttributeComparator:
    parameters = context.model.parameters.get(AttributeComparator.name, {})
    return AttributeComparator(context.registry, parameters, context.settings.attributes)


def _create_translation_comparator(context: ComparatorContext) -> TranslationComparator:
    parameters = context.model.parameters.get(TranslationComparator.name, {})
    return TranslationComparator(context.registry, context.network_statistics, parameters)


BUILT_IN_KINDS = (
    EvidenceKind(
        name=NameComparator.name,
        extract_features=feature_extraction.extract_name_features,
        create_comparator=_create_name_comparator,
        get_top_k=lambda limits: min(limits.top_k, 8),
    ),
    EvidenceKind(
        name=ProfileComparator.name,
        extract_features=feature_extraction.extract_profile_features,
        create_comparator=lambda context: ProfileComparator(context.registry),
        get_top_k=lambda limits: min(limits.top_k // 2, 4),
    ),
    EvidenceKind(
        name=InterestComparator.name,
        extract_features=feature_extraction.extract_interest_features,
        create_comparator=_create_interest_comparator,
        # A partner that only style n-grams can recognise may be far down the list.
        get_top_k=lambda limits: limits.top_k if limits.has_text_ngrams else min(limits.top_k, 24),
    ),
    EvidenceKind(
        name=GraphComparator.name,
        extract_features=feature_extraction.extract_graph_features,
        create_comparator=lambda context: GraphComparator(context.registry, context.network_statistics),
        get_top_k=lambda limits: limits.graph_top_k,
    ),
    EvidenceKind(
        name=DeclaredLinkComparator.name,
        extract_features=feature_extraction.extract_link_features,
        create_comparator=lambda context: DeclaredLinkComparator(context.registry),
        get_top_k=lambda limits: 4,
    ),
    EvidenceKind(
        name=AttributeComparator.name,
        extract_features=feature_extraction.extract_attribute_features,
        create_comparator=_create_attribute_comparator,
        get_top_k=lambda limits: min(limits.top_k, 6),
        is_optional=True,
    ),
    EvidenceKind(
        name=TranslationComparator.name,
        extract_features=lambda batch: {},
        create_comparator=_create_translation_comparator,
        get_top_k=lambda limits: min(limits.top_k, 8),
        is_optional=True,
    ),
    EvidenceKind(
        name=TransitiveComparator.name,
        extract_features=lambda batch: {},
        create_comparator=lambda context: TransitiveComparator(context.registry),
        get_top_k=lambda limits: 2,
        is_optional=True,
    ),
)
"""In the order of a match's `evidence`. Each has the same index in `list_evidence_kinds`."""


@cache
def list_evidence_kinds() -> tuple[EvidenceKind, ...]:
    """Return the built-in kinds and then those of plugins. Scoring identifies a kind by its index in the result."""
    kinds = list(BUILT_IN_KINDS)
    for entry_point in find_comparator_entry_points():
        if any(kind.name == entry_point.name for kind in kinds):
            raise UsageError(f"the comparator `{entry_point.name}` ({entry_point.value}) has the name of another")
        kinds.append(_create_plugin_kind(LoadedPlugin(entry_point)))
    return tuple(kinds)


def _create_plugin_kind(plugin: LoadedPlugin) -> EvidenceKind:
    def extract_features(batch: AccountBatch) -> dict[str, Ragged]:
        return plugin.extract_columns(batch.shard.get_names(batch.account_indices), batch.encoded_accounts)

    return EvidenceKind(
        name=plugin.name,
        extract_features=extract_features,
        create_comparator=lambda context: PluginComparator(context.registry, plugin),
        get_top_k=lambda limits: min(limits.top_k, 4),
    )


def list_disabled_kinds(settings: Settings) -> tuple[str, ...]:
    """Return the names of the kinds that `settings` exclude. Without names there are no translations of them."""
    if NameComparator.name in settings.without:
        return (*settings.without, TranslationComparator.name)
    return settings.without


def get_kind_index(name: str) -> int:
    """Return the index of the built-in kind called `name`."""
    return [kind.name for kind in BUILT_IN_KINDS].index(name)


def compute_max_degree(model: Model, limits: ResourceLimits) -> int:
    """Return the number of pairs that a vertex of the candidate graph can have."""
    kinds = [kind for kind in list_evidence_kinds() if not kind.is_optional or kind.name in model.parameters]
    return sum(kind.get_top_k(limits) for kind in kinds) * 3 // 2 + 8


def extract_collective_features(shard: Shard, account_indices: AccountIndices, model: Model) -> dict[str, Ragged]:
    """Return every comparator's feature columns for these accounts, weighted by the statistics in `model`."""
    batch = AccountBatch(shard, account_indices, model)
    features: dict[str, Ragged] = {}
    for kind in list_evidence_kinds():
        features |= kind.extract_features(batch)
    return features
