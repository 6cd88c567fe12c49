"""The JSON API and the event stream, on a running deployment."""

import json
import math
import urllib.request

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from streamer.client import Client
from tests.sample_events import build_person_events

pytestmark = pytest.mark.live

ANN = {"network": "forum", "account": "41"}
PAIR = ANN | {"other_network": "chat", "other_account": "u3"}


def iterate_pages(cluster, endpoint, **query):
    """Yield the `items` of each page of a paginated endpoint."""
    cursor = ""
    while cursor is not None:
        page = cluster.call_api(endpoint, cursor=cursor, **query)
        yield page["items"]
        cursor = page["next"]


def list_all_items(cluster, endpoint, **query):
    return [item for items in iterate_pages(cluster, endpoint, **query) for item in items]


def test_every_response_conforms_to_the_openapi_description(cluster):
    description = cluster.call_api("openapi.json")
    validate(description)
    identity_id = cluster.call_api("account", **ANN)["identity"]["id"]
    parameter_values = PAIR | {"q": "ann", "topic": "matches", "id": identity_id}
    get_operations = {path: methods["get"] for path, methods in description["paths"].items() if "get" in methods}
    for path, operation in get_operations.items():
        content = operation["responses"]["200"]["content"].get("application/json")
        if not content:
            continue
        required_names = [parameter["name"] for parameter in operation.get("parameters", ()) if parameter["required"]]
        response = cluster.send_request(path, **{name: parameter_values[name] for name in required_names})
        assert response.status == 200, response.text
        validator = Draft202012Validator(content["schema"] | {"components": description["components"]})
        validator.validate(json.loads(response.text))


@pytest.mark.parametrize("text", ["41", "forum/41", "@ann_l", "Ann Lee", "ANN LÉE"])
def test_search_finds_an_account_by_id_handle_or_name(cluster, text):
    assert ANN | {"handle": "ann_lee", "name": "Ann Lee"} in list_all_items(cluster, "accounts", q=text)


def test_account_response_has_interests_neighbours_candidates_and_output_rows(cluster):
    account = cluster.call_api("account", **ANN)
    assert "bonsai" in account["words"]
    assert [neighbour["account"] for neighbour in account["neighbours"]] == ["77"]
    assert "u3" in [candidate["account"]["account"] for candidate in account["candidates"]]
    assert [match["other_account"] for match in account["matches"]] == ["u3"]
    assert account["identity"]["accounts"] == [{"network": "chat", "account": "u3"}, ANN]
    assert account["similar"][0]["account"] == "u3"
    periods = cluster.call_api("interests", **ANN)["items"]
    assert sum(period["entries"] for period in periods) == 7


def test_pair_response_explains_matches_and_non_matches(cluster):
    match = cluster.call_api("pair", **PAIR)
    non_match = cluster.call_api("pair", **PAIR | {"other_account": "u9"})
    assert (match["matched"], non_match["matched"]) == (True, False)
    assert "another partner" in non_match["reason"]
    items = [item for evidence in match["evidence"] for item in evidence["items"]]
    assert any("bonsai" in item["text"] for item in items)
    assert ["77", "u9"] in [[summary["account"] for summary in item["accounts"]] for item in items]

    # The weights of an uncertain pair add up to its log-odds.
    review_pair = cluster.call_api("review", limit=1)["items"][0]
    explanation = cluster.call_api(
        "pair",
        network=review_pair["account"]["network"],
        account=review_pair["account"]["account"],
        other_network=review_pair["other"]["network"],
        other_account=review_pair["other"]["account"],
    )
    evidence_weight = sum(evidence["weight"] or 0 for evidence in explanation["evidence"])
    log_odds = math.log(explanation["probability"] / (1 - explanation["probability"]))
    assert explanation["prior"] + evidence_weight + explanation["competition"] == pytest.approx(log_odds, abs=0.1)


def test_resolve_finds_a_lookalike_and_stores_nothing(cluster):
    events = build_person_events("signup", "unused", "Ann Lee", "ann_lee", "bonsai juniper repotting akadama")
    events = [event for event in events if event["network"] == "forum"]
    record_count = cluster.count_ingested_records()
    response = cluster.send_request("/api/resolve", {"events": events})
    assert response.status == 200
    best_candidate = json.loads(response.text)["candidates"][0]
    assert (best_candidate["network"], best_candidate["account"]) == ("chat", "u3")
    assert best_candidate["probability"] > 0.9
    assert best_candidate["evidence"].keys() >= {"name", "interests", "friends"}
    with Client(cluster.settings) as client:
        assert client.resolve(events) == json.loads(response.text)
    cluster.wait_for_barrier()
    assert cluster.count_ingested_records() == record_count
    assert cluster.send_request("/api/account", network="forum", account="signup").status == 404


def test_explain_command_prints_the_pair_response(cluster):
    result = cluster.run_cli("explain", "forum/41", "chat/u3", "--json")
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout) == cluster.call_api("pair", **PAIR)


def test_pagination_returns_each_row_once(cluster):
    matches = cluster.deployment.read_table("matches")
    identities = cluster.deployment.read_table("identities")

    match_pages = list(iterate_pages(cluster, "matches", limit=7))
    keys = [f"{row['network']}/{row['account']}/{row['other_network']}" for page in match_pages for row in page]
    assert len(match_pages) > 1
    assert sorted(keys) == [key for key, match in matches.items() if match.network < match.other_network]
    assert sorted(row["id"] for row in list_all_items(cluster, "identities", limit=7)) == list(identities)

    accounts = list_all_items(cluster, "accounts", q="a", limit=3)
    assert len(accounts) > 3
    assert accounts == list_all_items(cluster, "accounts", q="a", limit=500)


def test_unusual_account_ids_stay_distinct_and_unmodified(cluster):
    account_ids = ["9007199254740992", "9007199254740993", "007", "a/b:c", "..", " +%2F&?#", "🌸" * 2048]
    profiles = [
        {"type": "profile", "network": "odd", "account": account_id, "bio": str(index)}
        for index, account_id in enumerate(account_ids)
    ]
    cluster.publish_events(profiles, wait=True)
    for profile in profiles:
        account = cluster.call_api("account", network=" ODD", account=profile["account"])["account"]
        assert (account["account"], account["bio"]) == (profile["account"], profile["bio"])

    cluster.call_api("erase", {"network": "odd", "account": 9007199254740993})
    cluster.wait_for_barrier()
    assert cluster.send_request("/api/account", network="odd", account="9007199254740992").status == 200
    assert cluster.send_request("/api/account", network="odd", account="9007199254740993").status == 404


@pytest.mark.parametrize(
    ("endpoint", "body", "query", "status", "cause"),
    [
        ("account", None, {"network": "forum"}, 400, "`account`"),
        ("account", None, {"network": "a/b", "account": "1"}, 400, "'/'"),
        ("account", None, ANN | {"account": "nobody"}, 404, "never sent"),
        ("pair", None, PAIR | {"other_account": "nobody"}, 404, "`other_account`"),
        ("pair", None, PAIR | {"other_network": "Forum"}, 400, "different networks"),
        ("matches", None, {"limit": 0}, 400, "`limit`"),
        ("matches", None, {"limt": 5}, 400, "`limt`"),
        ("matches", None, {"cursor": "x"}, 400, "cursor"),
        ("accounts", None, {"q": "a", "cursor": "x"}, 400, "cursor"),
        ("schema", None, {"topic": "cats"}, 404, "matches"),
        ("labels", PAIR, {}, 400, "`same`"),
        ("labels", b'{"network": "\xff"}', {}, 400, "UTF-8"),
        ("resolve", {"events": [{"type": "post"}]}, {}, 400, "events[0]"),
        ("resolve", {"events": []}, {}, 400, "one account"),
        ("labels", b"{", {}, 400, "truncated"),
        ("labels", b" " * 600_000, {}, 413, "size"),
        ("labels", PAIR | {"other_network": "forum", "same": True}, {}, 400, "different networks"),
        ("labels", None, {"cursor": "1"}, 400, "`cursor`"),
        ("erase", None, {}, 405, "POST"),
        ("cats", None, {}, 404, "openapi.json"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_error_response_names_the_cause(cluster, endpoint, body, query, status, cause):
    response = cluster.send_request(f"/api/{endpoint}", body, **query)
    assert response.status == status
    assert cause in json.loads(response.text)["error"]


def test_event_stream_delivers_changes_and_resumes_after_last_event_id(cluster):
    def open_stream(headers):
        request = urllib.request.Request(f"{cluster.http_url}/api/stream", headers=headers)
        return urllib.request.urlopen(request, timeout=60)

    def read_next_change(stream, kind):
        changes = (json.loads(line.removeprefix(b"data:")) for line in stream if line.startswith(b"data:"))
        return next(change for change in changes if (change["kind"], change["account"]) == (kind, "s2"))

    events = build_person_events("s1", "s2", "Oluwaseun Quarshie", "oq_kites", "kites bridle spar ripstop")
    with open_stream({}) as stream:
        cluster.publish_events(events, wait=True)
        new_match = read_next_change(stream, "new")
    cluster.call_api("labels", {field: new_match[field] for field in PAIR} | {"same": False})
    cluster.wait_for_barrier()
    with open_stream({"Last-Event-ID": new_match["id"]}) as stream:
        assert read_next_change(stream, "withdrawn")["other_account"] == "s1"


def test_no_response_contains_data_of_an_erased_account(cluster):
    """The erased account's network sorts first, so the identity's id derives from that account."""
    erased_account = {"network": "chat", "account": "id-wq7"}
    matched_account = {"network": "forum", "account": "left"}
    erased_pair = erased_account | {"other_network": "forum", "other_account": "left"}
    traces = ["id-wq7", "Zyxwaldo", "handle_qq", "xylophonic", "Quuxville", "Vouchsafed"]
    events = [
        *build_person_events("left", "id-wq7", "Perpetua Grimsdottir", "pgrim", "falconry jesses mews creance"),
        erased_account | {"type": "profile", "time": "2026-04-01T00:00:00Z", "location": "Quuxville"},
        erased_account | {"type": "post", "id": "own", "time": "2026-03-30T00:00:00Z", "text": "xylophonic"},
        erased_pair | {"type": "label", "same": True, "reason": "Vouchsafed"},
    ]
    cluster.publish_events(events, wait=True)
    profile_update = erased_account | {"type": "profile", "name": "Zyxwaldo Grimsdottir", "handle": "handle_qq"}
    cluster.publish_events([profile_update], wait=True)
    identity_id = cluster.call_api("account", **erased_account)["identity"]["id"]

    friend_pair = {"network": "forum", "account": "77", "other_network": "chat", "other_account": "u9"}
    requests = [
        *(("account", account) for account in (erased_account, matched_account, ANN)),
        *(("interests", account) for account in (erased_account, matched_account, ANN)),
        ("account", {"network": "forum", "account": "77"}),
        ("account", {"network": "chat", "account": "u9"}),
        *(("pair", pair) for pair in (friend_pair, PAIR, erased_pair)),
        *(("accounts", {"q": text}) for text in (*traces, "Grimsdottir", "chat/id-wq7")),
        *((endpoint, {"limit": 500}) for endpoint in ("matches", "identities", "changes", "review", "labels")),
        ("labels", matched_account),
        ("identity", {"id": identity_id}),
        ("status", {}),
    ]

    lookalike_events = [{"type": "profile", "network": "forum", "account": "new", "name": "Zyxwaldo Grimsdottir"}]

    def collect_responses_and_logs():
        texts = [cluster.send_request(f"/api/{endpoint}", **query).text for endpoint, query in requests]
        texts.append(cluster.send_request("/api/resolve", {"events": lookalike_events}).text)
        texts.append(cluster.web_server.log_path.read_text())
        texts.append(cluster.read_worker_logs())
        texts.append(cluster.send_request("/metrics").text)
        return " ".join(texts).lower()

    text_before = collect_responses_and_logs()
    assert [trace for trace in traces if trace.lower() not in text_before] == []
    assert cluster.send_request("/api/erase", erased_account).status == 202
    cluster.wait_for_barrier()
    text_after = collect_responses_and_logs()
    assert [trace for trace in [*traces, identity_id] if trace.lower() in text_after] == []
