"""Loads and fits models, both for files and for deployments."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from streamer.arrays import map_prefetched, split_batches
from streamer.arrays.types import AccountIndices
from streamer.engine.feature_extraction import extract_features
from streamer.engine.linker import Linker
from streamer.engine.methods import fit_feature_parameters
from streamer.errors import StreamerError, UsageError
from streamer.progress import ProgressCallback, ignore_progress
from streamer.scoring.model import Model, ModelParameters
from streamer.settings import Settings
from streamer.similarity.projection import fit_projection
from streamer.state.shard import ACCOUNT_BATCH_SIZE, Shard
from streamer.topics.lda import fit_topics
from streamer.training.shard_summary import ShardSummary, summarize_shard


def load_initial_model(settings: Settings) -> Model:
    """Return the model in the file `settings.model`, or the pretrained model if that is not set."""
    if not settings.model:
        return Model.load_pretrained(settings.method)
    try:
        model = Model.decode(Path(settings.model).read_bytes())
    except (OSError, StreamerError) as error:
        raise UsageError(f"cannot use {settings.model}: {error}") from None
    if model.method != settings.method:
        raise UsageError(f"{settings.model} is a model of the method {model.method}: add --method {model.method}")
    return model


def measure_training_data(shards: Sequence[Shard]) -> tuple[int, int]:
    """Return the training size and the label count of `shards`, for `Model.is_refit_due`."""
    return sum(shard.compute_training_size() for shard in shards), sum(shard.label_count for shard in shards)


def fit_feature_model(
    summaries: Sequence[ShardSummary], shards: Sequence[Shard], method_name: str, similar: bool = True
) -> Model:
    """Return the pretrained model with the statistics of the data. `similar` adds the similarity projection.

    It gives the same account features as the model that `Linker.fit_parameters` completes. Except for the method
    "names-interests", `shards` need hold only the sample of posts.
    """
    training_size = sum(summary.training_size for summary in summaries)
    label_count = sum(summary.label_count for summary in summaries)
    parameters = fit_feature_parameters(summaries, shards, method_name)
    if similar:
        parameters["similarity"] = fit_projection(shards)
    model = Model.load_pretrained(method_name).with_parameters(parameters)
    return replace(model, training_size=training_size, label_count=label_count)


def fit_missing_topics(model: Model, shards: Sequence[Shard]) -> ModelParameters:
    """Return the parameters of a topic model, unless the linking method of `model` has fitted one already."""
    return {} if "topics" in model.parameters else {"topics": fit_topics(shards)}


def load_accounts(
    linker: Linker, shard: Shard, account_indices: AccountIndices, progress: ProgressCallback = ignore_progress
) -> None:
    """Extract these accounts' features on all cores, and apply them to `linker`."""
    extract_batch = partial(extract_features, shard, model=linker.model, similar=linker.has_similarity)
    feature_batches = map_prefetched(extract_batch, split_batches(account_indices, ACCOUNT_BATCH_SIZE))
    for batch_number, features in enumerate(feature_batches):
        progress("Extracting features", batch_number * ACCOUNT_BATCH_SIZE, len(account_indices))
        linker.apply_features(features, is_high_priority=False)


def train_linker(
    shards: Sequence[Shard],
    settings: Settings,
    similar: bool = True,
    live_model: Model | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Linker:
    """Return a Linker that holds the accounts of `shards`, and whose model is trained on them.

    The model depends only on the accounts' state, unless `live_model` does better on held-out labels: then it keeps
    the MLPs of that model, which is the pretrained one by default.
    """
    progress("Training", 0, None)
    summaries = [summarize_shard(shard) for shard in shards]
    linker = Linker(settings, fit_feature_model(summaries, shards, settings.method, similar), similar)
    for shard in shards:
        load_accounts(linker, shard, shard.get_all_indices(), progress)
    progress("Training", 0, None)
    linker.complete_model(linker.fit_parameters(live_model or Model.load_pretrained(settings.method)))
    return linker
