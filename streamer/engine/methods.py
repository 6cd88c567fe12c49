"""The linking methods by name, and their trainers. Each is imported when it is first used."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, cast

from streamer.scoring.method import LinkingMethod
from streamer.scoring.model import Model, ModelParameters
from streamer.state.shard import Shard
from streamer.training.shard_summary import ShardSummary

_CLASS_PATHS = {
    "fused": "streamer.scoring.collective_linker:CollectiveLinker",
    "declared": "streamer.scoring.declared_linker:DeclaredLinker",
    "names-interests": "streamer.papers.names_interests.method:NamesInterestsMethod",
    "friends": "streamer.papers.friends.method:FriendsMethod",
}


def get_method_class(name: str) -> type[LinkingMethod]:
    """Return the class of the linking method called `name`."""
    return resolve_name(_CLASS_PATHS[name])


def fit_feature_parameters(
    summaries: Sequence[ShardSummary], shards: Sequence[Shard], method_name: str
) -> ModelParameters:
    """Return those parameters of a method that need no linking. They include all on which its features depend."""
    match method_name:
        case "fused":
            from streamer.training.corpus_statistics import fit_corpus_statistics

            return fit_corpus_statistics(summaries, shards)
        case "names-interests":
            method_class: Any = get_method_class(method_name)
            return method_class.fit(shards)
        case _:  # The other methods have no learned parameters.
            return {}


def fit_scoring_parameters(method: LinkingMethod, live_model: Model) -> ModelParameters:
    """Return the parameters that `method` learns by linking the accounts that it holds. It goes on with them."""
    if method.model.method != "fused":
        return {}
    from streamer.training.comparator_parameters import fit_comparator_parameters
    from streamer.training.trainer import train_collective_linker

    fit_comparator_parameters(cast(Any, method))
    return train_collective_linker(cast(Any, method), live_model)
