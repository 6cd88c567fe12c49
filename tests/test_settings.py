"""Loading, validating and masking settings."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from streamer import limits
from streamer.errors import UsageError
from streamer.settings import (
    NetworkPair,
    Settings,
    build_environment,
    load_settings,
    mask_url,
    parse_brokers,
    parse_sentinel_url,
)
from tests.cli.command_process import ANY_PORT_FLAGS

SECRETS = {
    "redis": "rediss://ann:hunter1@127.0.0.1:6380/2",
    "secret": "hunter2",
    "kafka_user": "ann",
    "kafka_password": "hunter3",
    "http_token": "hunter4",
    "http_review_token": "hunter5",
    "http_read_token": "hunter6",
}


@pytest.fixture
def config_path(tmp_path):
    return tmp_path / "streamer.toml"


def test_precedence_is_flags_then_variables_then_file_then_command_defaults(config_path, monkeypatch):
    config_path.write_text('threshold = 0.1\nwindow = "1d"\nshards = 3\n')
    monkeypatch.setenv("STREAMER_THRESHOLD", "0.2")
    monkeypatch.setenv("STREAMER_WINDOW", "2d")
    settings = load_settings({"threshold": 0.3, "window": None}, config_path, {"shards": 4, "prefix": "custom"})
    assert (settings.threshold, settings.window, settings.shards, settings.prefix) == (0.3, "2d", 3, "custom")


def test_settings_round_trip_through_the_environment_despite_a_config_file(config_path, monkeypatch):
    settings = Settings(inputs=("a", "b.c"), kafka_tls=True, threshold=0.25, **SECRETS)
    config_path.write_text('group = "other"')
    for name, value in build_environment(settings).items():
        monkeypatch.setenv(name, value)
    assert load_settings({}, config_path) == settings


@pytest.mark.parametrize("threshold", ["0", "1"])
def test_thresholds_0_and_1_are_valid(cli, threshold, monkeypatch):
    monkeypatch.setenv("STREAMER_THRESHOLD", threshold)
    assert tomllib.loads(cli(None, "doctor", "--settings").stdout)["threshold"] == float(threshold)


@pytest.mark.parametrize("threshold", ["1.5", "nan", "-0.1", "inf", "0,9"])
def test_an_invalid_threshold_is_a_usage_error_that_names_its_source(cli, threshold, config_path, monkeypatch):
    config_path.write_text(f"threshold = {threshold}")
    results = {"--threshold": cli(None, "up", f"--threshold={threshold}", *ANY_PORT_FLAGS)}
    results[str(config_path)] = cli(None, "topics", "--config", config_path)
    monkeypatch.setenv("STREAMER_THRESHOLD", threshold)
    results["STREAMER_THRESHOLD"] = cli(None, "topics")
    for source, result in results.items():
        assert result.exit_code == 2
        assert source in result.stderr


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ({"window": "soon"}, "`window`: 'soon' is not a duration"),
        ({"compaction_lag": "all"}, "must be finite"),
        ({"kafka": "localhost"}, "not host:port"),
        ({"kafka": "localhost:99999"}, "not host:port"),
        ({"redis": "localhost:6379"}, "not redis[s]://"),
        ({"redis": "redis://ann:hunter/1@localhost"}, "redis://ann:***@localhost"),
        ({"prefix": "a b"}, "cannot be a prefix"),
        ({"inputs": "a,b/c"}, "'b/c' cannot be"),
        ({"kafka_user": "ann"}, "must be set together"),
    ],
)
def test_an_invalid_setting_is_a_usage_error(flags, expected_message):
    with pytest.raises(UsageError, match=re.escape(expected_message)):
        load_settings(flags)


@pytest.mark.parametrize("content", [b'\xef\xbb\xbfinputs = ["a", "b"]\r\n', b'inputs = "a, b"'])
def test_config_file_may_have_a_byte_order_mark_crlf_or_a_comma_separated_list(config_path, content):
    config_path.write_bytes(content)
    assert load_settings({}, config_path).inputs == ("a", "b")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b'max-age = "1d"', "did you mean `max_age`"),
        ("shards = 2".encode("utf-16"), "saved as UTF-8"),
        (b"shards 2", "line 1"),
    ],
)
def test_an_invalid_config_file_is_a_usage_error(config_path, content, expected_message):
    config_path.write_bytes(content)
    with pytest.raises(UsageError, match=expected_message):
        load_settings({}, config_path)


def test_secrets_are_masked_wherever_settings_are_printed(cli):
    settings = Settings(**SECRETS)
    doctor_output = cli(settings, "doctor", "--settings").stdout
    for output in (
        doctor_output,
        repr(settings),
        str(settings),
        cli(settings, "topics").stdout,
        cli(settings, "up", "-h").stdout,
    ):
        assert "hunter" not in output
    assert tomllib.loads(doctor_output)["redis"] == "rediss://ann:***@127.0.0.1:6380/2"


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter@h",
        "redis://a:hun@ter:hunter@h",
        "redis://hunter@h",
        "unix:///s?password=hunter&db=1",
        "a:hunter@h",
        "rediss+sentinel://a:hunter@h:1,i:2/main?sentinel_password=hunter&db=1",
    ],
)
def test_a_password_is_masked_in_any_part_of_a_url(url):
    assert "hun" not in mask_url(url)


def test_a_sentinel_url_names_the_sentinels_and_the_service():
    url = "rediss+sentinel://ann:s3cret@a.example:1,[::1]:26379/main/2?sentinel_password=other"
    assert parse_sentinel_url(url) == (
        [("a.example", 1), ("::1", 26379)],
        "main",
        "rediss://ann:s3cret@/2?sentinel_password=other",
    )
    assert Settings(redis=url).to_masked_dict()["redis"] == url.replace("s3cret", "***").replace("other", "***")


@pytest.mark.parametrize("location", ["h:1", "h:1/", "h/main", "h:1,/main", "h:70000/main", "h:1/main/x", "/main"])
def test_a_malformed_sentinel_url_is_rejected_without_its_password(location):
    with pytest.raises(ValueError, match=r"not redis\[s\]\+sentinel://") as raised:
        Settings(redis=f"redis+sentinel://:hunter@{location}")
    assert "hunter" not in str(raised.value)


def test_broker_list_may_have_several_addresses_and_ipv6():
    assert parse_brokers("a.example:1, [::1]:9092") == [("a.example", 1), ("::1", 9092)]


def test_the_manual_has_every_setting_and_the_value_of_every_limit():
    manual = (Path(__file__).parents[1] / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert [name for name in Settings.__struct_fields__ if f"`{name}`" not in manual] == []
    limit_values = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
    assert [name for name, value in limit_values.items() if f"| `{name}` | {value:,} |" not in manual] == []


@pytest.mark.parametrize(
    "values",
    [
        {"threshold": 90},
        {"threshold": float("nan")},
        {"without": ["names"]},
        {"without": "name"},
        {"method": "fuzed"},
        {"staleness": 0},
        {"shards": 0},
        {"window": 120},
        {"networks": ["a/b"]},
    ],
    ids=str,
)
def test_the_constructor_rejects_invalid_values_and_names_the_setting(values):
    with pytest.raises(ValueError, match=f"`{next(iter(values))}`"):
        Settings(**values)


def test_the_constructor_converts_lists_paths_and_numpy_scalars():
    settings = Settings(without=["name"], model=Path("model.npz"), threshold=np.float32(0.5), networks=[" Forum"])
    assert settings == Settings(without=("name",), model="model.npz", threshold=0.5, networks=("forum",))


def test_an_unknown_evidence_kind_in_a_variable_is_a_usage_error(monkeypatch):
    monkeypatch.setenv("STREAMER_WITHOUT", "names")
    with pytest.raises(UsageError, match="STREAMER_WITHOUT"):
        load_settings({})


def test_network_pairs_are_normalised_and_round_trip_through_toml_and_the_environment(cli, config_path, monkeypatch):
    config_path.write_text(
        "require_corroboration = true\n"
        '[[network_pairs]]\nnetworks = [" Forum", "chat"]\nthreshold = 0.99\n'
        '[[network_pairs]]\nnetworks = ["forum", "blog"]\nenabled = false\n'
    )
    settings = load_settings({}, config_path)
    expected_pairs = (NetworkPair(("blog", "forum"), enabled=False), NetworkPair(("chat", "forum"), 0.99))
    assert settings == Settings(require_corroboration=True, network_pairs=expected_pairs)
    config_path.write_text(cli(settings, "doctor", "--settings").stdout)
    assert load_settings({}, config_path) == settings


@pytest.mark.parametrize(
    ("entries", "expected_message"),
    [
        ([{"networks": ["forum"]}], "two different networks"),
        ([{"networks": ["forum", "chat", "blog"]}], "two different networks"),
        ([{"networks": ["forum", "Forum"]}], "two different networks"),
        ([{"networks": ["forum", "a/b"]}], "network name"),
        ([{"networks": ["forum", "chat"], "threshold": 99}], "<= 1"),
        ([{"networks": ["forum", "chat"], "enable": False}], "unknown field `enable`"),
        ([{"networks": ["forum", "chat"]}, {"networks": ["Chat", "forum"]}], "more than one entry"),
        ("forum,chat", "array"),
    ],
)
def test_invalid_network_pairs_are_refused_with_the_cause(entries, expected_message):
    with pytest.raises(ValueError, match=f"network_pairs.*{expected_message}"):
        Settings(network_pairs=entries)
    with pytest.raises(UsageError, match=f"network.pairs.*{expected_message}"):
        load_settings({"network_pairs": entries if isinstance(entries, str) else json.dumps(entries)})
