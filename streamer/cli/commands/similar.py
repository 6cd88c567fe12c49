"""`streamer similar`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamer.cli.input_arguments import FileInputCommand
from streamer.cli.inputs import InputFiles
from streamer.cli.options import with_settings
from streamer.cli.terminal import format_count, open_progress_bar
from streamer.export import TABLE_FORMATS, TableFormat, prepare_output_directory, write_pairs
from streamer.progress import ProgressCallback
from streamer.settings import Settings

if TYPE_CHECKING:
    from streamer.engine.batch_similarity import BatchSimilarity, SimilarityMethod, SimilarPair
    from streamer.evaluation.ground_truth import AccountRef


@click.command(cls=FileInputCommand)
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The output directory.",
)
@click.option(
    "--method", "similarity_method", type=click.Choice(["fused", "behaviour"]), default="fused", show_default=True
)
@click.option(
    "--pairs",
    "pairs_path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Score only the pairs in this CSV file: network, account, other_network, other_account.",
)
@click.option("--format", "table_format", type=click.Choice(TABLE_FORMATS), default="jsonl", show_default=True)
@with_settings("window", "max_age", "entry_weights", "behaviour_weights", window="all")
def command(
    inputs: InputFiles,
    settings: Settings,
    output_directory: Path,
    similarity_method: SimilarityMethod,
    pairs_path: Path | None,
    table_format: TableFormat,
) -> None:
    """Find the ten accounts that behave most like each account, whoever owns them."""
    from streamer.cli.compile_notice import report_compilation
    from streamer.engine.batch_similarity import AccountLoader, BatchSimilarity
    from streamer.evaluation.ground_truth import read_pairs

    requested_pairs = read_pairs(pairs_path) if pairs_path else None
    with prepare_output_directory(output_directory):  # An unwritable directory fails here, before the input is read.
        loader = AccountLoader(settings, similarity_method)
    click.get_current_context().with_resource(report_compilation())
    inputs.read_events(loader.add_records)
    similarity = BatchSimilarity(loader)

    notes = []
    with open_progress_bar() as show_progress:
        if requested_pairs is None:
            scored_pairs = _find_neighbours(similarity, similarity_method, settings, show_progress)
            if not scored_pairs:
                notes.append("No two accounts have posts, shares, likes, comments or groups in common")
        else:
            known_pairs = []
            unknown_pairs = []
            for pair in requested_pairs:
                if all(account in similarity.row_by_account for account in pair):
                    known_pairs.append(pair)
                else:
                    unknown_pairs.append(pair)
            if unknown_pairs:
                notes.append(_describe_unknown_pairs(unknown_pairs))
            scored_pairs = _score_pairs(similarity, similarity_method, settings, known_pairs)
    paths = write_pairs(output_directory, "similar", scored_pairs, similarity.get_profile, table_format)
    inputs.finish_command(*notes, f"Wrote {format_count(len(scored_pairs), 'pair')} to {paths[0]}")


def _find_neighbours(
    similarity: BatchSimilarity, method: SimilarityMethod, settings: Settings, show_progress: ProgressCallback
) -> list[SimilarPair]:
    if method == "fused":
        rows, other_rows, scores = similarity.find_fused_neighbours(show_progress)
    else:
        rows, other_rows, scores = similarity.find_behaviour_neighbours(settings, show_progress)
    return similarity.build_similar_pairs(rows, other_rows, scores)


def _score_pairs(
    similarity: BatchSimilarity,
    method: SimilarityMethod,
    settings: Settings,
    pairs: list[tuple[AccountRef, AccountRef]],
) -> list[SimilarPair]:
    import numpy as np

    rows = np.array([similarity.row_by_account[account] for account, _ in pairs], int)
    other_rows = np.array([similarity.row_by_account[other_account] for _, other_account in pairs], int)
    if method == "fused":
        scores = similarity.compute_fused_similarities(rows, other_rows)
    else:
        scores = similarity.compute_behaviour_similarities(rows, other_rows, settings)
    return similarity.build_similar_pairs(rows, other_rows, scores)


def _describe_unknown_pairs(pairs: list[tuple[AccountRef, AccountRef]]) -> str:
    example = " and ".join("/".join(account) for account in pairs[0])
    return (
        f"Left out {format_count(len(pairs), 'pair')} with an account that is unknown, erased, inactive or "
        f"undiscoverable, such as {example}"
    )
