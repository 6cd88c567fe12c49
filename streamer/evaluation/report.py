"""Formats an evaluation as text tables and as a self-contained HTML page."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import NamedTuple

from msgspec import Struct

from streamer.evaluation.anchored_pairs import PairMetrics
from streamer.evaluation.duplicates import DuplicateMetrics
from streamer.evaluation.ground_truth import AccountRef
from streamer.evaluation.plots import render_plot
from streamer.evaluation.publications import PublicationMetrics
from streamer.evaluation.results import ExperimentResult, MisclassifiedPair

type AccountFormatter = Callable[[AccountRef], str]

_LINKING_COLUMNS = {
    "hits1": ("Hits@1", "The fraction of accounts whose true match is their first candidate."),
    "hits10": ("Hits@10", "The fraction of accounts whose true match is among their first ten candidates."),
    "mrr": ("MRR", "The mean reciprocal rank of the true match. A rank above ten contributes 0."),
    "matches": ("Matches", "The number of matched pairs, excluding labels."),
    "precision": ("Precision", "The fraction of matches that are known to be true."),
    "judged_precision": ("Judged", "Precision among the matches with an account whose true match is known."),
    "recall": ("Recall", "The fraction of true pairs that were matched."),
    "f1": ("F1", "The harmonic mean of precision and recall."),
    "mean_probability": ("Mean p", "The mean probability of the matches, which should be close to their precision."),
    "calibration_error": ("ECE", "Expected calibration error: the mean difference between probability and precision."),
    "pair_auc": ("Pair AUC", "Pair classification: the ROC AUC of the true pairs against as many random false ones."),
    "pair_f1": ("Pair F1", "Pair classification: F1 at the best threshold. Predicting true for all gives 0.667."),
}
"""The title and definition of each field of `LinkingMetrics`."""
_REPLAY_COLUMNS = {
    "published": ("Published", "The number of pairs that were ever published as a match, excluding labels."),
    "precision": ("Precision at publication", "The fraction of those pairs that are known to be true."),
    "mean_probability": ("Mean first p", "The mean probability with which they were first published."),
    "true_withdrawn": ("True withdrawn", "The number of true pairs that were withdrawn at least once."),
    "withdrawn_ratio": ("Of published", "That number as a fraction of the published pairs."),
    "final_recall": ("Final recall", "The fraction of true pairs that are matched at the end."),
}
"""The same for `PublicationMetrics`."""
_DUPLICATE_COLUMNS = {
    "groups": ("Groups", "The number of groups of duplicates."),
    "pairs": ("Pairs", "The number of pairs of accounts that are in one group."),
    "precision": ("Pairwise precision", "The fraction of those pairs that have one owner."),
    "recall": ("Pairwise recall", "The fraction of the pairs with one owner on the network that are in one group."),
    "f1": ("Pairwise F1", "The harmonic mean of pairwise precision and recall."),
}
"""The same for `DuplicateMetrics`."""
_STYLE = """
:root { color-scheme: light dark } body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto;
padding: 0 1rem } .wide { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #8885; text-align: left; unicode-bidi: isolate }
.figures :is(th, td) + * { text-align: right } figure { display: inline-block; width: min(100%, 37rem); margin: 1rem 0 }
figcaption, dt, summary { font-weight: 600 } text { fill: currentColor; font-size: 12px } .grid { stroke: #8886 }
dl { display: grid; grid-template-columns: max-content auto; gap: 0 1rem; font-size: 13px } dd { margin: 0 }
"""


class Evaluation(Struct):
    """The contents of `evaluation.json`."""

    notes: list[str]  # What was measured, and what could not be.
    results: list[ExperimentResult]  # Of the linking methods.
    ratios: dict[str, float]  # The correct ratio of each similarity method.
    replays: dict[str, PublicationMetrics] = {}  # By linking method.
    duplicates: dict[str, DuplicateMetrics] = {}  # By network.
    anchored_pairs: dict[str, PairMetrics] = {}  # Of the friends method, with all other known pairs as anchor links.


class _Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def format_text_tables(evaluation: Evaluation) -> list[str]:
    return [_format_text_table(table) for table in _build_metric_tables(evaluation)]


def render_html_report(evaluation: Evaluation, format_account: AccountFormatter) -> str:
    """Return the HTML page. `format_account` gives the text that identifies an account in the error tables."""
    sections = [f"<p>{escape(note)}</p>" for note in evaluation.notes]
    sections += [_render_html_table(table, "figures") for table in _build_metric_tables(evaluation)]
    columns = [
        *(_LINKING_COLUMNS.values() if evaluation.results else ()),
        *(_REPLAY_COLUMNS.values() if evaluation.replays else ()),
        *(_DUPLICATE_COLUMNS.values() if evaluation.duplicates else ()),
    ]
    if columns:
        definitions = "".join(f"<dt>{title}</dt><dd>{text}</dd>" for title, text in columns)
        sections.append(f"<dl>{definitions}</dl>")
    if evaluation.results:
        sections += _render_curves(evaluation.results)
        sections += _render_errors(evaluation.results, format_account)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>streamer evaluation</title><style>{_STYLE}</style><h1>Evaluation</h1>{''.join(sections)}</html>\n"
    )


def _build_metric_tables(evaluation: Evaluation) -> list[_Table]:
    """Return the linking, anchored pair, replay, duplicate and similarity tables, omitting those with no rows."""
    linking_metrics = {result.name: result.figures for result in evaluation.results}
    linking_table = _build_metric_table("Linking", _LINKING_COLUMNS, linking_metrics)
    pair_columns = {field: _LINKING_COLUMNS[field] for field in PairMetrics.__struct_fields__}
    pair_table = _build_metric_table("All other known pairs as anchor links", pair_columns, evaluation.anchored_pairs)
    replay_table = _build_metric_table("Replay", _REPLAY_COLUMNS, evaluation.replays)
    duplicate_table = _build_metric_table("Duplicates", _DUPLICATE_COLUMNS, evaluation.duplicates)
    similarity_rows = [[name, _format_number(ratio)] for name, ratio in evaluation.ratios.items()]
    similarity_table = _Table(["Similarity", "Correct ratio"], similarity_rows)
    tables = (linking_table, pair_table, replay_table, duplicate_table, similarity_table)
    return [table for table in tables if table.rows]


def _build_metric_table(
    heading: str, columns: dict[str, tuple[str, str]], metrics_by_name: Mapping[str, Struct]
) -> _Table:
    table = _Table([heading, *(title for title, _ in columns.values())], [])
    for name, metrics in metrics_by_name.items():
        table.rows.append([name, *(_format_number(getattr(metrics, field)) for field in columns)])
    return table


def _format_text_table(table: _Table) -> str:
    """Return `table` with the first column aligned left and the others aligned right."""
    rows = [table.header, *table.rows]
    name_width, *value_widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = []
    for name, *values in rows:
        cells = [value.rjust(width) for value, width in zip(values, value_widths, strict=True)]
        lines.append("  ".join([name.ljust(name_width), *cells]))
    return "\n".join(lines)


def _render_curves(results: Sequence[ExperimentResult]) -> list[str]:
    precision_recall_lines = {result.name: result.curve for result in results}
    reliability_lines = {
        result.name: [(probability, precision) for probability, precision, _ in result.reliability]
        for result in results
        if result.reliability
    }
    return [
        "<h2>At every threshold</h2>",
        "<p>For the greedy one-to-one matching of the candidates, on accounts whose true match is known.</p>",
        render_plot("Precision and recall", "Recall", "Precision", precision_recall_lines),
        render_plot("Reliability", "Probability", "Precision", reliability_lines, is_reliability=True),
    ]


def _render_errors(results: Sequence[ExperimentResult], format_account: AccountFormatter) -> list[str]:
    sections = ["<h2>The worst errors</h2>"]
    for index, result in enumerate(results):
        sections += [
            "<details open>" if index == 0 else "<details>",
            f"<summary>{escape(result.name)}</summary>",
            "<h3>False matches with the highest scores</h3>",
            _render_error_table(result.false_matches, format_account, include_rank=False),
            "<h3>Missed true pairs with the lowest scores</h3>",
            _render_error_table(result.misses, format_account, include_rank=True),
            "</details>",
        ]
    return sections


def _render_error_table(
    errors: Sequence[MisclassifiedPair], format_account: AccountFormatter, include_rank: bool
) -> str:
    if not errors:
        return "<p>None.</p>"
    table = _Table(["Account", "Other account", "Score"], [])
    if include_rank:
        table.header.append("Rank")
    for error in errors:
        row = [format_account(error.pair.first), format_account(error.pair.second), _format_number(error.probability)]
        if include_rank:
            row.append(str(error.rank or "not listed"))
        table.rows.append(row)
    return _render_html_table(table, "errors")


def _render_html_table(table: _Table, css_class: str) -> str:
    rows = [_render_html_row(table.header, "th")]
    rows += [_render_html_row(row, "td") for row in table.rows]
    return f'<div class="wide"><table class="{css_class}">{"".join(rows)}</table></div>'


def _render_html_row(cells: list[str], cell_tag: str) -> str:
    elements = "".join(f"<{cell_tag}>{escape(cell)}</{cell_tag}>" for cell in cells)
    return f"<tr>{elements}</tr>"


def _format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"
