"""The JSON Lines, CSV and Parquet files and the HTML report of an output directory."""

import csv
import json
import re

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from streamer.escaping import escape_csv_cell
from streamer.export import write_link_results
from streamer.outputs import Candidate, Candidates, DuplicateGroup, Identity, Match, Member
from tests.web.conftest import browser, page  # noqa: F401

NAMES = ["<img src=x onerror=alert(1)>", "</script><script>alert(1)</script>", "=1+1", "\x1b[31mJosé", "{{data}}"]


def get_profile(network, account):
    if network != "chat":
        return {}
    return {"handle": f"h{account}", "name": NAMES[int(account) % len(NAMES)]}


def write_sample_results(output_directory, table_format="jsonl", match_count=5):
    """Write matches between equal ids on two networks, in descending probability, and return the file names."""
    tables = {"matches": {}, "candidates": {}, "identities": {}}
    for index in range(match_count):
        account = f"{index:03}"
        probability = 1 - index / 1000
        evidence = {"name": 3.5, "friends": -1.0} if index else {"name": 3.5}
        for network, other_network in (("forum", "chat"), ("chat", "forum")):
            key = f"{network}/{account}/{other_network}"
            tables["matches"][key] = Match(
                network, account, other_network, account, probability, evidence, "m", corroborated=index == 1
            )
            tables["candidates"][key] = Candidates(network, account, other_network, [Candidate(account, probability)])
        identity_id = f"i{index}"
        tables["identities"][identity_id] = Identity(
            identity_id, [Member("chat", account), Member("forum", account)], []
        )
    return [path.name for path in write_link_results(output_directory, tables, get_profile, table_format)]


def test_each_match_is_written_once_in_descending_probability(tmp_path):
    assert write_sample_results(tmp_path) == ["matches.jsonl", "candidates.jsonl", "identities.jsonl", "report.html"]
    matches = [json.loads(line) for line in (tmp_path / "matches.jsonl").read_text().splitlines()]
    assert [match["account"] for match in matches] == ["000", "001", "002", "003", "004"]
    assert len((tmp_path / "candidates.jsonl").read_text().splitlines()) == 10


def test_csv_has_profile_columns_and_escapes_formulas_and_control_characters(tmp_path):
    write_sample_results(tmp_path, "csv")
    rows = list(csv.DictReader((tmp_path / "matches.csv").read_text(encoding="utf-8").splitlines()))
    assert [row["name"] for row in rows] == [*NAMES[:2], "'=1+1", "\\x1b[31mJosé", NAMES[4]]
    assert list(rows[1].values())[:3] == ["chat", "001", "h001"]
    assert rows[0]["evidence_friends"] == ""
    assert rows[1]["evidence_friends"] == "-1.0"
    assert rows[1]["other_name"] == ""
    assert [row["corroborated"] for row in rows[:2]] == ["false", "true"]


@pytest.mark.parametrize(
    ("text", "expected_cell"),
    [
        ("+1", "'+1"),
        ("@ann", "'@ann"),
        (" =1", "' =1"),
        ("-1+1", "'-1+1"),
        ("\t=1", "\\t=1"),
        ("a;=1", "a;'=1"),
        ("-12", "-12"),
    ],
)
def test_no_cell_starts_a_formula(text, expected_cell):
    assert escape_csv_cell(text) == expected_cell


@pytest.mark.parametrize("match_count", [0, 5])
def test_parquet_text_is_not_escaped(tmp_path, match_count):
    write_sample_results(tmp_path, "parquet", match_count)
    assert pq.read_table(tmp_path / "matches.parquet")["name"].to_pylist() == NAMES[:match_count]
    assert str(pq.read_schema(tmp_path / "candidates.parquet").field("account").type) == "string"
    assert pq.read_table(tmp_path / "identities.parquet").num_rows == 2 * match_count


def test_report_renders_names_as_text_paginates_searches_and_loads_no_resource(tmp_path, page):  # noqa: F811
    write_sample_results(tmp_path, match_count=150)
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(100)
    for row_index in (0, 1, 2, 4):
        expect(rows.nth(row_index)).to_contain_text(NAMES[row_index])
    expect(rows.nth(1).locator(".weight")).to_have_text(["name+3.5", "friends-1.0"])
    page.get_by_role("button", name="Next").click()
    expect(rows).to_have_count(50)
    page.get_by_label("Search").fill("jose h00")
    expect(page.get_by_role("status")).to_have_text("2 of 150 matches")
    page.get_by_label("Search").fill("")
    page.get_by_label("Corroborated only").check()
    expect(rows).to_have_text([re.compile(r"h001.*-1.0corroborated")])
    assert len(requested_urls) == 1


def test_report_marks_known_pairs_lists_them_last_and_fits_a_phone(tmp_path, page):  # noqa: F811
    pairs = [(1.0, {}), (0.9999, {"name": 9.0}), (0.999, {"declared": 6.91}), (0.93, {"name": 5.0, "declared": 4.0})]
    matches = {
        f"chat/{index}/forum": Match("chat", str(index), "forum", str(index), probability, evidence, "m")
        for index, (probability, evidence) in enumerate(pairs)
    }

    def get_long_profile(network, account):
        return {"name": "Maximiliana Featherstonehaugh", "handle": f"max_{account}"}

    write_link_results(tmp_path, {"matches": matches, "candidates": {}, "identities": {}}, get_long_profile, "jsonl")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    rows = page.locator("tbody tr")
    expected_rows = ["99.99%name", "93.00%name", "100%Knownconfirmed by a label", "99.90%Knownlinks declared"]
    expect(rows).to_contain_text(expected_rows)
    assert rows.locator("bdi").evaluate_all("(names) => names.every((name) => name.offsetHeight < 30)")
    page.get_by_label("Search").fill("@max_3")
    expect(rows).to_contain_text(["93.00%"])
    expect(rows).to_have_count(1)


def test_report_lists_and_searches_groups_of_duplicates(tmp_path, page):  # noqa: F811
    groups = [DuplicateGroup(f"g{index}", "chat", [f"{index:03}", f"{index + 500}"], 0.95) for index in range(120)]
    tables = {"matches": {}, "candidates": {}, "identities": {}, "duplicates": {group.id: group for group in groups}}
    write_link_results(tmp_path, tables, get_profile)
    page.goto((tmp_path / "report.html").as_uri())
    articles = page.get_by_role("article")
    expect(articles).to_have_count(100)
    expect(articles.first).to_contain_text(NAMES[0])
    page.get_by_role("button", name="Later groups").click()
    expect(articles).to_have_count(20)
    page.get_by_label("Find a group").fill("h503")
    expect(articles).to_have_text([re.compile(r"chat · 2 accounts · 95.00%.*h003")])
