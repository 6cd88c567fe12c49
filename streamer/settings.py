"""The settings, and their sources in order of precedence: flags, `STREAMER_*` variables and a TOML file."""

import os
import re
import tomllib
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from streamer import limits
from streamer.entry_points import find_comparator_entry_points
from streamer.errors import UsageError
from streamer.network_names import normalize_network_name

Method = Literal["fused", "names-interests", "friends", "declared"]
SaslMechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
MappingFormat = Literal["json", "avro", "protobuf", "json-schema"]
EvidenceKind = Literal["name", "profile", "interests", "friends", "declared", "attributes", "translation", "transitive"]
AttributeType = Literal["identifier", "category", "text", "date", "ignore"]
MASK = "***"
MAX_PORT = 65_535
MAX_SHARDS = 1024
_SECRET_SUFFIXES = ("secret", "password", "token")
_URL_SETTINGS = ("redis", "schema_registry", "kafka_oauth_url")
_EXAMPLES_OF_JSON_SETTINGS = {
    "network_pairs": '[{"networks": ["forum", "chat"], "threshold": 0.99}]',
    "mappings": '[{"topic": "users", "network": "forum", "type": "profile", "fields": {"account": "id"}}]',
    "attributes": '{"email": {"type": "identifier"}}',
}
"""The settings that are tables, or arrays of tables, in the file, and JSON in a variable or a flag."""
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "": 86_400}


class NetworkPair(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The settings of matches between two networks: a threshold that replaces the global one, or no linking at all."""

    networks: tuple[str, ...]
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    enabled: bool = True

    def __post_init__(self) -> None:
        _convert_fields(self)
        networks = tuple(sorted(map(normalize_network_name, self.networks)))
        if len(networks) != 2 or networks[0] == networks[1]:
            raise ValueError(f"`networks` must name two different networks, but is {list(self.networks)}")
        force_setattr(self, "networks", networks)


class AttributeSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The declaration of one member of the profiles' `attributes`."""

    type: AttributeType

    def __post_init__(self) -> None:
        _convert_fields(self)


class TopicMapping(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """How the records of a topic become events of one type. `when` and the values of `fields` are JMESPath."""

    topic: str
    format: MappingFormat = "json"
    envelope: Literal["none", "debezium"] = "none"
    when: str = ""
    network: str = ""
    type: str
    fields: dict[str, str]

    def __post_init__(self) -> None:
        _convert_fields(self)
        if self.network:
            force_setattr(self, "network", normalize_network_name(self.network))

    @property
    def needs_registry(self) -> bool:
        """Whether the topic's records cannot be decoded without their schemas."""
        return self.format in ("avro", "protobuf")

    def __hash__(self) -> int:
        return hash((self.topic, self.type))


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Every setting. A field `max_age` is the flag `--max-age` and the variable `STREAMER_MAX_AGE`."""

    method: Annotated[Method, Meta(description="The linking method.")] = "fused"
    threshold: Annotated[float, Meta(ge=0, le=1, description="The minimum probability of a match.")] = 0.9
    require_corroboration: Annotated[
        bool, Meta(description="Publish only matches that behaviour, two-sided links or a label support.")
    ] = False
    network_pairs: Annotated[
        tuple[NetworkPair, ...],
        Meta(description="Network pairs with their own threshold, or disabled. As a flag, JSON."),
    ] = ()
    duplicates: Annotated[
        tuple[str, ...],
        Meta(max_length=limits.MAX_NETWORKS, description="Networks in which to group the accounts of one owner."),
    ] = ()
    window: Annotated[str, Meta(description="The time window of an account's entries: 120d, 36h or all.")] = "120d"
    max_age: Annotated[str, Meta(description="Drop entries older than this by the wall clock, or all.")] = "all"
    staleness: Annotated[
        float, Meta(gt=0, le=86_400, description="The maximum delay of low-priority evidence, in seconds.")
    ] = 30
    model: Annotated[str, Meta(description="A model file to use instead of training.")] = ""
    without: Annotated[tuple[str, ...], Meta(description="Kinds of evidence that the fused method excludes.")] = ()
    networks: Annotated[
        tuple[str, ...], Meta(max_length=limits.MAX_NETWORKS, description="Accept only the events of these networks.")
    ] = ()
    attributes: Annotated[
        dict[str, AttributeSettings], Meta(description="The declared type of each attribute. As a variable, JSON.")
    ] = {}
    entry_weights: Annotated[str, Meta(description="The behaviour method's weights for an entry's features.")] = (
        "content=0.30,tags=0.25,emotion=0.20,sentiment=0.15,category=0.10"
    )
    behaviour_weights: Annotated[str, Meta(description="The behaviour method's weights for kinds of behaviour.")] = (
        "post=0.35,comment=0.30,like=0.25,join=0.10"
    )

    kafka: Annotated[str, Meta(description="Kafka's brokers: host:port[,...].")] = "127.0.0.1:9092"
    redis: Annotated[str, Meta(description="Redis, as a redis[s]:// or redis[s]+sentinel:// URL.")] = (
        "redis://127.0.0.1:6379"
    )
    prefix: Annotated[str, Meta(description="The prefix of topic and key names.")] = "streamer"
    shards: Annotated[int, Meta(ge=1, le=MAX_SHARDS, description="The number of shards of the accounts.")] = 8
    secret: Annotated[str, Meta(description="The key under which account ids are hashed.")] = ""
    heartbeat_file: Annotated[
        str, Meta(description="A file that a worker touches while it is healthy, for probes.")
    ] = ""
    log_format: Annotated[Literal["text", "json"], Meta(description="The log format.")] = "text"

    inputs: Annotated[tuple[str, ...], Meta(description="Input topics, instead of the prefix's four.")] = ()
    mappings: Annotated[
        tuple[TopicMapping, ...], Meta(description="Your own topics, and how their records become events.")
    ] = ()
    group: Annotated[str, Meta(description="The workers' consumer group, instead of PREFIX.workers.")] = ""
    matches_topic: Annotated[str, Meta(description="A topic to use instead of PREFIX.matches.")] = ""
    candidates_topic: Annotated[str, Meta(description="A topic to use instead of PREFIX.candidates.")] = ""
    similar_topic: Annotated[str, Meta(description="A topic to use instead of PREFIX.similar.")] = ""
    identities_topic: Annotated[str, Meta(description="A topic to use instead of PREFIX.identities.")] = ""
    duplicates_topic: Annotated[str, Meta(description="A topic to use instead of PREFIX.duplicates.")] = ""
    dead_letters_topic: Annotated[str, Meta(description="A topic to use instead of PREFIX.dead-letters.")] = ""
    erasures_topic: Annotated[str, Meta(description="A topic to use instead of PREFIX.erasures.")] = ""
    output_partitions: Annotated[int, Meta(ge=1, le=1024, description="The partition count of new table topics.")] = 1
    retention: Annotated[str, Meta(description="The retention time of new input and dead-letter topics.")] = "14d"
    history_retention: Annotated[str, Meta(description="The retention time of the history of matches, or all.")] = "90d"
    compaction_lag: Annotated[str, Meta(description="The maximum compaction lag of new output topics.")] = "1d"

    kafka_tls: Annotated[bool, Meta(description="Use TLS with Kafka. A CA or a certificate implies it.")] = False
    kafka_ca: Annotated[str, Meta(description="A PEM file of CAs to trust instead of the system's.")] = ""
    kafka_cert: Annotated[str, Meta(description="A PEM client certificate.")] = ""
    kafka_key: Annotated[str, Meta(description="The certificate's PEM key, if it is in a separate file.")] = ""
    kafka_user: Annotated[str, Meta(description="The SASL user. Setting it enables SASL.")] = ""
    kafka_password: Annotated[str, Meta(description="The SASL password.")] = ""
    kafka_sasl: Annotated[SaslMechanism, Meta(description="The SASL mechanism.")] = "SCRAM-SHA-512"
    kafka_oauth_url: Annotated[str, Meta(description="The OAuth token endpoint, for OAUTHBEARER.")] = ""
    kafka_oauth_scope: Annotated[str, Meta(description="The scope to request from the token endpoint.")] = ""
    kafka_oauth_extensions: Annotated[
        tuple[str, ...], Meta(description="SASL extensions to send with the token, each as name=value.")
    ] = ()

    schema_registry: Annotated[str, Meta(description="The URL of the schema registry, for Avro and Protobuf.")] = ""
    schema_registry_user: Annotated[str, Meta(description="The registry's user, for basic authentication.")] = ""
    schema_registry_password: Annotated[str, Meta(description="The registry's password.")] = ""
    schema_registry_ca: Annotated[str, Meta(description="A PEM file of CAs to trust instead of the system's.")] = ""
    schema_registry_cert: Annotated[str, Meta(description="A PEM client certificate, with its key.")] = ""

    http_host: Annotated[str, Meta(description="The address that the web server listens on.")] = "127.0.0.1"
    http_port: Annotated[int, Meta(ge=1, le=MAX_PORT, description="The web server's port.")] = 8080
    http_token: Annotated[str, Meta(description="The API's bearer token. Required except on loopback.")] = ""
    http_review_token: Annotated[str, Meta(description="A bearer token that can read and label, but not erase.")] = ""
    http_read_token: Annotated[str, Meta(description="A bearer token that can only read.")] = ""

    def __post_init__(self) -> None:
        _convert_fields(self)
        force_setattr(self, "network_pairs", tuple(sorted(self.network_pairs, key=lambda pair: pair.networks)))
        for pair, next_pair in pairwise(self.network_pairs):
            if pair.networks == next_pair.networks:
                raise ValueError(f"`network_pairs` has more than one entry for the networks {list(pair.networks)}")
        for name in ("networks", "duplicates"):
            try:
                force_setattr(self, name, tuple(sorted({*map(normalize_network_name, getattr(self, name))})))
            except ValueError as error:
                raise ValueError(f"`{name}`: {error}") from None
        if self.duplicates and self.method != "fused":
            raise ValueError(f"`duplicates` needs `method` fused, not {self.method}")
        for name in ("window", "max_age", "retention", "history_retention", "compaction_lag"):
            try:
                parse_duration(getattr(self, name))
            except ValueError as error:
                raise ValueError(f"`{name}`: {error}") from None
        if self.compaction_lag == "all":
            raise ValueError("`compaction_lag` must be finite, such as 1d")
        parse_brokers(self.kafka)
        _check_redis_url(self.redis)
        output_topics = [getattr(self, name) for name in self.__struct_fields__ if name.endswith("_topic")]
        mapped_topics = [mapping.topic for mapping in self.mappings]
        for name in (self.prefix, *self.inputs, *mapped_topics, *filter(None, output_topics)):
            if not re.fullmatch(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,229}", name):
                raise ValueError(f"{name!r} cannot be a prefix or a topic: use letters, digits, '.', '_' and '-'")
        if bool(self.kafka_user) != bool(self.kafka_password):
            raise ValueError("`kafka_user` and `kafka_password` must be set together")
        self._check_excluded_kinds()
        self._check_oauth()
        self._check_mappings()

    def _check_excluded_kinds(self) -> None:
        names = list(get_args(EvidenceKind))
        if not set(self.without).issubset(names):
            names += [entry_point.name for entry_point in find_comparator_entry_points()]
        if unknown_names := set(self.without).difference(names):
            raise ValueError(f"`without` has {min(unknown_names)!r}, which is not one of {', '.join(names)}")

    def _check_oauth(self) -> None:
        _check_http_url("kafka_oauth_url", self.kafka_oauth_url)
        if self.kafka_sasl == "OAUTHBEARER" and not (self.kafka_oauth_url and self.kafka_user):
            raise ValueError(
                "`kafka_sasl` OAUTHBEARER needs `kafka_oauth_url`, "
                "and the client's id and secret as `kafka_user` and `kafka_password`"
            )
        if self.kafka_oauth_url and self.kafka_sasl != "OAUTHBEARER":
            raise ValueError("`kafka_oauth_url` applies only if `kafka_sasl` is OAUTHBEARER")
        if not all(re.fullmatch(r"[A-Za-z]+=[ -~]+", extension) for extension in self.kafka_oauth_extensions):
            raise ValueError("each of `kafka_oauth_extensions` must be name=value, such as logicalCluster=lkc-1")

    def _check_mappings(self) -> None:
        """Check what concerns several settings. The package `mappings` checks the fields and the expressions."""
        _check_http_url("schema_registry", self.schema_registry)
        if bool(self.schema_registry_user) != bool(self.schema_registry_password):
            raise ValueError("`schema_registry_user` and `schema_registry_password` must be set together")
        first_mappings: dict[str, TopicMapping] = {}
        for mapping in self.mappings:
            first_mapping = first_mappings.setdefault(mapping.topic, mapping)
            if (mapping.format, mapping.envelope) != (first_mapping.format, first_mapping.envelope):
                raise ValueError(f"the `mappings` of the topic {mapping.topic} differ in `format` or `envelope`")

    def check_schema_registry(self) -> None:
        """Raise UsageError if a mapped topic cannot be read for lack of a registry. Saved records need none."""
        for mapping in self.mappings:
            if mapping.needs_registry and not self.schema_registry:
                raise UsageError(f"the topic {mapping.topic} is mapped as {mapping.format}: set `schema_registry`")

    def to_masked_dict(self) -> dict[str, Any]:
        """Return the value of every setting by name, with the secrets masked."""
        values = msgspec.structs.asdict(self)
        values |= {name: mask_url(values[name]) for name in _URL_SETTINGS}
        values |= {name: msgspec.to_builtins(values[name]) for name in _EXAMPLES_OF_JSON_SETTINGS}
        return {name: MASK if value and name.endswith(_SECRET_SUFFIXES) else value for name, value in values.items()}

    def __hash__(self) -> int:
        return hash((self.method, self.threshold, self.prefix))

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return list(self.to_masked_dict().items())

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.to_masked_dict().items())
        return f"Settings({arguments})"


def _convert_fields(struct: Struct) -> None:
    """Convert each field to its annotated type. msgspec checks types when it decodes, but not in a constructor."""
    for name, annotation in type(struct).__annotations__.items():
        try:
            force_setattr(struct, name, _convert_value(getattr(struct, name), annotation))
        except msgspec.ValidationError as error:
            raise ValueError(f"`{name}`: {error}") from None


def _convert_value(value: Any, annotation: Any) -> Any:
    """Return `value` as the type in `annotation`. A path counts as text, and a NumPy scalar as its Python value."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    return msgspec.convert(value, annotation, strict=False)


def parse_duration(text: str) -> int | None:
    """Return a duration such as "36h" in microseconds, or None for "all". A number with no unit is days."""
    if text == "all":
        return None
    match = re.fullmatch(r"(?P<amount>\d{1,5}(?:\.\d+)?) ?(?P<unit>[smhdw]?)", text)
    if not match or float(match["amount"]) == 0:
        raise ValueError(f"{text!r} is not a duration such as 120d, 36h or all")
    return round(float(match["amount"]) * _SECONDS_PER_UNIT[match["unit"]] * 1e6)


def parse_brokers(text: str) -> list[tuple[str, int]]:
    """Return the hosts and ports in a value of the `kafka` setting. Raise ValueError if it is malformed."""
    addresses = _parse_addresses(text)
    if not addresses:
        raise ValueError(f"`kafka` is {mask_url(text)!r}, not host:port[,host:port...]")
    return addresses


def _parse_addresses(text: str) -> list[tuple[str, int]]:
    """Return the hosts and ports in `host:port[,host:port...]`, or an empty list if any is malformed."""
    addresses = []
    for address in text.split(","):
        match = re.fullmatch(r"\[?(?P<host>[\w.:-]+?)\]?:(?P<port>\d{1,5})", address.strip())
        if not match or int(match["port"]) > MAX_PORT:
            return []
        addresses.append((match["host"], int(match["port"])))
    return addresses


class SentinelUrl(NamedTuple):
    """A parsed Sentinel URL. `options_url` is a Redis URL with its credentials, database and query, but no host."""

    addresses: list[tuple[str, int]]
    service: str
    options_url: str


def parse_sentinel_url(url: str) -> SentinelUrl | None:
    """Parse a Sentinel URL. Return None if `url` has another scheme, and raise ValueError if it is malformed."""
    scheme, separator, remainder = url.partition("+sentinel://")
    if not separator or scheme not in ("redis", "rediss"):
        return None
    match = re.fullmatch(
        r"(?P<credentials>[^/?#]*@)?(?P<hosts>[^/?#@]+)/(?P<service>[^/?#@]+)(?P<suffix>(/\d*)?(\?[^#]*)?)", remainder
    )
    addresses = _parse_addresses(match["hosts"]) if match else []
    if not match or not addresses:
        raise ValueError(
            f"`redis` is {mask_url(url)!r}, not redis[s]+sentinel://[user:password@]host:port[,host:port...]"
            "/service[/db] with the passwords URL-encoded"
        )
    options_url = f"{scheme}://{match['credentials'] or ''}{match['suffix']}"
    return SentinelUrl(addresses, unquote(match["service"]), options_url)


def mask_url(url: str) -> str:
    """Return `url`, which may be malformed, with MASK for the passwords in its query and its user information."""
    url = re.sub(r"(?i)(password=)[^&]*", rf"\1{MASK}", url)
    return re.sub(r"(?s)^([\w+]+://)?([^:@]*:)?.*@", rf"\1\2{MASK}@", url)


def _check_redis_url(url: str) -> None:
    if parse_sentinel_url(url):
        return
    try:
        parts = urlsplit(url)
        is_tcp_url = parts.scheme in ("redis", "rediss") and bool(parts.hostname) and parts.port != 0
        is_valid = is_tcp_url or parts.scheme == "unix"
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"`redis` is {mask_url(url)!r}, not redis[s]://[user:password@]host[:port] with the password URL-encoded"
        )


def _check_http_url(setting_name: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        is_valid &= url.isascii() and not re.search(r"\s", url) and "@" not in parts.path + parts.query + parts.fragment
    except ValueError:
        is_valid = False
    if url and not is_valid:
        raise ValueError(f"`{setting_name}` is {mask_url(url)!r}, not http[s]://host[:port][/path]")


def load_settings(
    flags: dict[str, Any], config_path: Path | None = None, defaults: dict[str, Any] | None = None
) -> Settings:
    """Merge `flags`, the environment, the file at `config_path` and a command's `defaults`, in order of precedence.

    A flag whose value is None is absent. Raises UsageError for an invalid value, and names its source.
    """
    variables = {name: os.environ.get(_get_variable_name(name)) for name in Settings.__struct_fields__}
    overrides = _drop_none_values(variables) | _drop_none_values(flags)
    file_values = _read_config_file(config_path) if config_path else {}
    values = (defaults or {}) | file_values | overrides
    for name in _EXAMPLES_OF_JSON_SETTINGS:
        if isinstance(values.get(name), str):
            values[name] = _parse_json_setting(name, values[name])
    for name, default in msgspec.structs.asdict(Settings()).items():
        if isinstance(default, tuple) and isinstance(values.get(name), str):
            values[name] = values[name].replace(",", " ").split()
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        cause, _, field_path = str(error).partition(" - at `$.")
        name = re.split(r"\W", field_path)[0]
        if not name:
            subject = re.match(r"`(\w+)`", cause)
            is_from_variable = subject and variables.get(subject[1]) and flags.get(subject[1]) is None
            origin = f" (set by {_get_variable_name(subject[1])})" if subject and is_from_variable else ""
            raise UsageError(f"invalid setting: {cause}{origin}") from None
        if flags.get(name) is not None:
            source = f"--{name.replace('_', '-')}"
        elif name in overrides:
            source = _get_variable_name(name)
        else:
            source = f"`{name}` in {config_path}"
        if name == "mappings":
            raise UsageError(f"wrong value for {source}: {error}") from None
        is_sensitive = name.endswith((*_SECRET_SUFFIXES, *_URL_SETTINGS))
        value_text = "" if is_sensitive else f" {values[name]!r}"
        raise UsageError(f"wrong value{value_text} for {source}: {cause}") from None


def _parse_json_setting(name: str, text: str) -> Any:
    """Return the value of the setting `name` in `text`, which is JSON or blank. Raise UsageError if it is neither."""
    if not text.strip():
        return getattr(Settings(), name)
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        example = _EXAMPLES_OF_JSON_SETTINGS[name]
        json_type = "array" if example.startswith("[") else "object"
        raise UsageError(f"`{name}` is {text!r}, not a JSON {json_type} such as {example}") from None


def _drop_none_values(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _read_config_file(path: Path) -> dict[str, Any]:
    """Return the values in the TOML file at `path`. Raise UsageError if it is unreadable or has an unknown key."""
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"cannot read {path}: a TOML file must be saved as UTF-8") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    for name in values:
        if name not in Settings.__struct_fields__:
            similar_names = get_close_matches(name.lower(), Settings.__struct_fields__, 1)
            hint = f"did you mean `{similar_names[0]}`?" if similar_names else "`streamer doctor --settings` lists them"
            raise UsageError(f"{name!r} in {path} is not a setting: {hint}")
    return values


def _get_variable_name(setting_name: str) -> str:
    return f"STREAMER_{setting_name.upper()}"


def build_environment(settings: Settings) -> dict[str, str]:
    """Return the environment variables that pass `settings` to another process."""
    values = msgspec.structs.asdict(settings)
    values |= {name: msgspec.json.encode(values[name]).decode() for name in _EXAMPLES_OF_JSON_SETTINGS}
    return {
        _get_variable_name(name): ",".join(value) if isinstance(value, tuple) else str(value)
        for name, value in values.items()
    }
