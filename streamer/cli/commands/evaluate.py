"""`streamer evaluate`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click
import msgspec
from msgspec.structs import replace

from streamer.cli.input_arguments import FileInputCommand
from streamer.cli.inputs import InputFiles
from streamer.cli.options import with_settings
from streamer.cli.terminal import format_count, open_progress_bar
from streamer.errors import UsageError
from streamer.escaping import escape_control_characters
from streamer.export import prepare_output_directory
from streamer.settings import Method, Settings

if TYPE_CHECKING:
    from streamer.decoding import Rejection
    from streamer.engine.batch_similarity import AccountLoader
    from streamer.evaluation.ground_truth import AccountRef
    from streamer.evaluation.splits import Split

_LINKING_METHODS = get_args(Method)
_ALL_METHODS = (*_LINKING_METHODS, "behaviour")
_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(cls=FileInputCommand)
@click.option(
    "--truth",
    "truth_path",
    type=_EXISTING_FILE,
    help="True pairs: a CSV file of network, account, other_network, other_account.",
)
@click.option(
    "--triplets",
    "triplets_path",
    type=_EXISTING_FILE,
    help="Similarity judgements: a CSV file of network, account, closer, farther.",
)
@click.option(
    "--entities",
    "entities_path",
    type=_EXISTING_FILE,
    help="True owners, for scoring duplicates: a CSV file of network, account, entity.",
)
@click.option(
    "--method",
    "requested_methods",
    type=click.Choice(_ALL_METHODS),
    multiple=True,
    help="Run only this method. May be repeated.",
)
@click.option(
    "--variants/--no-variants",
    "include_variants",
    default=True,
    help="Also run ablations and baselines.  [default: yes]",
)
@click.option(
    "--folds",
    "fold_count",
    type=click.IntRange(2, 20),
    default=5,
    show_default=True,
    help="The number of cross-validation folds, if there is no ground truth.",
)
@click.option(
    "--replay",
    "replay_batch_count",
    type=click.IntRange(1, 10_000),
    metavar="BATCHES",
    help="Also replay the labels and then the events, in time order in this many batches, as a worker would process "
    "them. Reports precision at publication, true matches withdrawn and final recall, for fused or each --method. "
    "Needs true pairs.",
)
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The directory for evaluation.html and evaluation.json.  [default: the current one]",
)
@with_settings("threshold", "duplicates", "window", "model", "entry_weights", "behaviour_weights", window="all")
def command(
    inputs: InputFiles,
    settings: Settings,
    truth_path: Path | None,
    triplets_path: Path | None,
    entities_path: Path | None,
    requested_methods: tuple[str, ...],
    include_variants: bool,
    fold_count: int,
    replay_batch_count: int | None,
    output_directory: Path,
) -> None:
    """Measure each method's accuracy, as a table and an HTML report.

    The truth.csv, triplets.csv or entities.csv of a data set directory is used by default. With none, the labels are
    cross-validated.
    """
    from streamer.cli.compile_notice import report_compilation
    from streamer.connectors.tabular.label_validation import validate_labels
    from streamer.engine import Engine
    from streamer.engine.batch_similarity import AccountLoader, BatchSimilarity
    from streamer.evaluation.anchored_pairs import evaluate_anchored_pairs
    from streamer.evaluation.duplicates import list_duplicate_networks, score_duplicates
    from streamer.evaluation.evaluate import evaluate_linking, evaluate_similarity
    from streamer.evaluation.ground_truth import read_entities, read_pairs, read_triplets
    from streamer.evaluation.replay import replay_methods
    from streamer.evaluation.report import Evaluation, format_text_tables, render_html_report
    from streamer.evaluation.splits import create_folds, create_truth_split

    truth_path = truth_path or _find_dataset_file(inputs, "truth.csv")
    triplets_path = triplets_path or _find_dataset_file(inputs, "triplets.csv")
    if replay_batch_count and not truth_path:
        raise UsageError("--replay needs true pairs: give --truth, or a data set directory that has truth.csv")
    true_pairs = read_pairs(truth_path) if truth_path else None
    triplets = read_triplets(triplets_path) if triplets_path else None
    entities_path = entities_path or _find_dataset_file(inputs, "entities.csv")
    entities = read_entities(entities_path) if entities_path else {}
    duplicate_networks = settings.duplicates or tuple(list_duplicate_networks(entities))
    if entities_path and not duplicate_networks:
        raise UsageError(f"no entity in {entities_path} has two accounts on one network: give --duplicates")
    duplicate_engine = Engine(replace(settings, method="fused", duplicates=duplicate_networks)) if entities else None
    settings = replace(settings, duplicates=())  # The linking methods are scored one-to-one.
    with prepare_output_directory(output_directory):  # An unwritable directory fails here, before the experiments run.
        loader = AccountLoader(settings, "fused" if triplets is None else "behaviour")
    loader.encoder.decoder.duplicate_networks = duplicate_networks
    click.get_current_context().with_resource(report_compilation())
    replay_records: list[bytes] = []

    def add_records(records: list[bytes]) -> list[Rejection]:
        if replay_batch_count:
            replay_records.extend(records)
        if duplicate_engine:
            duplicate_engine.add(records)
        return loader.add_records(records)

    inputs.read_events(add_records)
    shard = loader.shard
    for file_name, labels in inputs.label_samples.items():
        validate_labels(file_name, labels, shard, loader.encoder.compute_account_key)

    methods = requested_methods or _ALL_METHODS
    evaluation = Evaluation(notes=[], results=[], ratios={})
    if true_pairs is not None or (triplets is None and not entities):
        splits = create_folds(shard, fold_count) if true_pairs is None else [create_truth_split(shard, true_pairs)]
        linking_methods = [method for method in _LINKING_METHODS if method in methods]
        with open_progress_bar() as show_progress:
            evaluation.results = evaluate_linking(
                shard, splits, settings, linking_methods, include_variants, show_progress
            )
            if any(result.name == "friends" for result in evaluation.results):
                evaluation.anchored_pairs = evaluate_anchored_pairs(shard, splits, settings, include_variants)
            if replay_batch_count:
                replayed_methods = requested_methods or ("fused",)
                method_names = [result.name for result in evaluation.results if result.name in replayed_methods]
                evaluation.replays = replay_methods(
                    replay_records, replay_batch_count, splits[0], settings, method_names, show_progress
                )
        evaluation.notes.append(_describe_splits(splits, settings.threshold))
        if replay_batch_count and evaluation.replays:
            batches = format_count(replay_batch_count, "batch", "batches")
            evaluation.notes.append(f"Replayed in time order in {batches}, labels first, with one barrier at the end.")
    if triplets is not None:
        comparison = BatchSimilarity(loader)
        evaluation.ratios, weights = evaluate_similarity(comparison, triplets, settings, methods, include_variants)
        evaluation.notes.append(f"Similarity is scored on {format_count(len(triplets), 'triplet')}.")
        if weights:
            evaluation.notes.append(
                '"behaviour, tuned" scores each half of them with weights chosen on the other half. One half gives '
                f"--entry-weights {weights.entry_weights} --behaviour-weights {weights.behaviour_weights}"
            )

    evaluated_methods = {result.name for result in evaluation.results} | evaluation.ratios.keys()
    if duplicate_engine:
        with open_progress_bar() as show_progress:
            duplicate_engine.settle(show_progress)
        groups = duplicate_engine.tables["duplicates"].values()
        evaluation.duplicates = {network: score_duplicates(groups, entities, network) for network in duplicate_networks}
        accounts = format_count(len(entities), "account")
        evaluation.notes.append(
            f"Duplicates are scored against the owners of {accounts}, at threshold {settings.threshold:g}."
        )
        evaluated_methods.add("fused")
    elif duplicate_networks:
        evaluation.notes.append("Duplicates are not scored: give --entities.")
    skipped_methods = [method for method in requested_methods if method not in evaluated_methods]
    if skipped_methods:
        evaluation.notes.append(f"The input has nothing to run or score {' or '.join(skipped_methods)} on.")

    click.echo("\n\n".join([*format_text_tables(evaluation), *map(escape_control_characters, evaluation.notes)]))
    report_path = output_directory / "evaluation.html"
    with prepare_output_directory(output_directory):
        report_path.write_text(render_html_report(evaluation, partial(_format_account, loader)), "utf-8")
        (output_directory / "evaluation.json").write_bytes(msgspec.json.encode(evaluation) + b"\n")
    inputs.finish_command(f"Wrote {report_path}")


def _find_dataset_file(inputs: InputFiles, file_name: str) -> Path | None:
    """Return the path of `file_name` in the first input that is a data set directory and has it."""
    for source in inputs.sources:
        directory = Path(source.path)
        if (directory / file_name).is_file() and (directory / "events.jsonl.gz").exists():
            return directory / file_name
    return None


def _describe_splits(splits: list[Split], threshold: float) -> str:
    test_pair_count = sum(len(split.test_pairs) for split in splits)
    if splits[0].is_fold:
        return (
            f"Cross-validated on {format_count(test_pair_count, 'label')} in {len(splits)} folds, "
            f"at threshold {threshold:g}. Only matches with an account of a held-out pair count, "
            "so false matches between accounts with no true match are not measured."
        )
    return (
        f"Scored against {format_count(test_pair_count, 'true pair')}, "
        f"given {format_count(len(splits[0].labels), 'label')}, "
        f"at threshold {threshold:g}."
    )


def _format_account(loader: AccountLoader, account: AccountRef) -> str:
    """Return "network/id", followed by the handle and the display name of `account` if it has them."""
    from streamer.state.attributes import decode_profile

    account_key = loader.encoder.compute_account_key(account.network, account.id)
    account_index = loader.shard.key_index.get_index(account_key)
    profile = decode_profile(loader.shard.attributes[account_index]) if account_index >= 0 else {}
    names = [profile[field] for field in ("handle", "name") if field in profile]
    return " · ".join([str(account), *names])
