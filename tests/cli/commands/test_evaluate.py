"""`streamer evaluate`."""

import csv
import json
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from streamer.cli import main
from streamer.simulation import Shape, World
from tests.events import encode_json_records
from tests.similarity.datasets import generate_population


class EvaluationOutput(NamedTuple):
    linking_metrics: dict
    correct_ratios: dict
    stdout: str


def run_command(*arguments, expected_exit_code=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.output
    return result


def run_evaluation(output_directory, *arguments):
    stdout = run_command("evaluate", "--out", output_directory, *arguments).stdout
    evaluation = json.loads((output_directory / "evaluation.json").read_text())
    linking_metrics = {result["name"]: result["figures"] for result in evaluation["results"]}
    return EvaluationOutput(linking_metrics, evaluation["ratios"], stdout)


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_events(path, events):
    path.write_bytes(b"\n".join(encode_json_records(events)))


def get_pair(row):
    return frozenset({(row["network"], row["account"]), (row["other_network"], row["other_account"])})


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    World(Shape(accounts=160, events=3000, seed=2, networks=2, labelled=0.3, declared=0.2)).write(directory)
    return directory


@pytest.fixture(scope="module")
def full_evaluation(dataset_directory, tmp_path_factory):
    return run_evaluation(tmp_path_factory.mktemp("evaluation"), dataset_directory, "--threshold", 0.5)


def test_every_method_ablation_and_baseline_has_a_row(full_evaluation):
    metrics = full_evaluation.linking_metrics
    evidence_kinds = ("name", "profile", "interests", "friends", "declared")
    schemes = ("no name", "no interests", "unweighted", "plain entropy")
    assert list(metrics) == [
        "fused",
        *(f"fused, no {kind}" for kind in evidence_kinds),
        "names-interests",
        *(f"names-interests, {scheme}" for scheme in schemes),
        "friends",
        "FRUI",
        "declared",
    ]
    assert all(f"\n{name}  " in full_evaluation.stdout for name in metrics)
    assert metrics["fused"]["hits1"] > metrics["names-interests"]["hits1"]
    assert metrics["names-interests"]["hits1"] > metrics["names-interests, no name"]["hits1"]
    assert metrics["fused"]["pair_auc"] > metrics["friends"]["pair_auc"] > 0.5


def test_friends_is_also_scored_with_all_other_known_pairs_as_anchor_links(tmp_path):
    World(Shape(accounts=300, events=3000, seed=2, networks=2, labelled=0.2, profiles=0, posts=0)).write(tmp_path)
    output = run_evaluation(tmp_path, tmp_path, "--method", "friends")
    metrics = json.loads((tmp_path / "evaluation.json").read_text())["anchored_pairs"]
    assert metrics["friends"]["pair_auc"] > output.linking_metrics["friends"]["pair_auc"]
    assert all(f"friends, up to {hop_count}-hop sets" in output.stdout for hop_count in (1, 2, 3))


@pytest.mark.parametrize("method", ["fused", "names-interests", "friends", "declared"])
def test_metrics_equal_those_of_the_link_output(dataset_directory, full_evaluation, tmp_path, method):
    run_command("link", dataset_directory, "--method", method, "--threshold", 0.5, "--out", tmp_path)
    true_pairs = set(map(get_pair, csv.DictReader((dataset_directory / "truth.csv").read_text().splitlines())))
    labels = set(map(get_pair, read_json_lines(dataset_directory / "labels.jsonl")))
    matches = set(map(get_pair, read_json_lines(tmp_path / "matches.jsonl"))) - labels
    top_candidates = [
        get_pair(row | {"other_account": row["candidates"][0]["account"]})
        for row in read_json_lines(tmp_path / "candidates.jsonl")
    ]
    hit_count = sum(pair in true_pairs for pair in top_candidates)

    metrics = full_evaluation.linking_metrics[method]
    assert metrics["f1"] == pytest.approx(2 * len(matches & true_pairs) / (len(matches) + len(true_pairs)))
    assert metrics["hits1"] == pytest.approx(hit_count / (2 * len(true_pairs)))


def test_cross_validation_holds_out_the_labels_that_it_scores(tmp_path):
    name_pairs = [("Ann Lee", "Ann Lee"), ("Bo Chen", "Bo Chen"), ("<img src=x>", None), ("🌸", None)]
    events = []
    for account, (name, other_name) in enumerate(name_pairs):
        label_fields = {"other_network": "b", "other_account": account, "same": True}
        events += [
            {"type": "profile", "network": "a", "account": account, "name": name},
            {"type": "profile", "network": "b", "account": account, "name": other_name},
            {"type": "label", "network": "a", "account": account} | label_fields,
        ]
    write_events(tmp_path / "events.jsonl", events)
    arguments = (tmp_path / "events.jsonl", "--method", "names-interests", "--method", "friends", "--no-variants")

    output = run_evaluation(tmp_path, *arguments, "--folds", 4, "--threshold", 0.5)

    assert list(output.linking_metrics) == ["names-interests"]
    assert output.linking_metrics["names-interests"]["precision"] == 1
    assert output.linking_metrics["names-interests"]["recall"] == 0.5
    assert "nothing to run or score friends on" in output.stdout
    report = (tmp_path / "evaluation.html").read_text()
    assert report.count("<svg") == 2
    assert "a/2 · &lt;img src=x&gt;" in report

    result = run_command("evaluate", *arguments, expected_exit_code=2)
    assert "5 folds need 5 confirmed labels or more, not 4" in result.stderr


def test_a_replay_reports_every_published_match_and_ends_with_the_settled_recall(dataset_directory, tmp_path):
    output = run_evaluation(tmp_path, dataset_directory, "--method", "fused", "--no-variants", "--replay", 4)

    settled = output.linking_metrics["fused"]
    replay = json.loads((tmp_path / "evaluation.json").read_text())["replays"]["fused"]
    assert replay["final_recall"] == pytest.approx(settled["recall"], abs=0.1)
    assert replay["published"] >= 0.9 * settled["matches"] > 0
    assert replay["precision"] > 0.9
    assert replay["mean_probability"] >= 0.9
    assert "Precision at publication" in output.stdout
    assert "True withdrawn" in (tmp_path / "evaluation.html").read_text()


def test_a_replay_needs_true_pairs(dataset_directory):
    result = run_command("evaluate", dataset_directory / "labels.jsonl", "--replay", 4, expected_exit_code=2)
    assert "--replay needs true pairs" in result.stderr


def test_triplets_give_the_correct_ratio(tmp_path):
    write_events(tmp_path / "events.jsonl", generate_population(3))
    correct_rows = [f"chat,garden{number},garden{(number + 1) % 3},baking{number}" for number in range(3)]
    incorrect_row = "chat,garden0,baking0,garden1"
    triplets_path = tmp_path / "triplets.csv"
    triplets_path.write_text("\n".join(["network,account,closer,farther", *correct_rows, incorrect_row]))

    ratios = run_evaluation(tmp_path, tmp_path / "events.jsonl", "--triplets", triplets_path).correct_ratios

    assert ratios["fused"] == ratios["behaviour"] == ratios["behaviour, content alone"] == 0.75
    assert "behaviour, likes alone" not in ratios


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [("x,1,y,2", "nothing to score"), ("chat,1,chat,2", "chat/1 and chat/2 is not on two different networks")],
)
def test_unusable_truth_file_is_a_usage_error(dataset_directory, tmp_path, row, expected_message):
    truth_path = tmp_path / "truth.csv"
    truth_path.write_text(f"network,account,other_network,other_account\n{row}")
    result = run_command("evaluate", dataset_directory, "--truth", truth_path, "--out", tmp_path, expected_exit_code=2)
    assert expected_message in result.stderr
