"""The JSON endpoints. A handler's annotations are its OpenAPI schema, and its docstring is its OpenAPI summary."""

import threading
from typing import Any

import msgspec

from streamer import schemas
from streamer.client import Client, RejectedEvents
from streamer.decoding import SAME_NETWORK_LABEL_ERROR
from streamer.errors import UsageError
from streamer.events import Erase, Event, Label
from streamer.explanation import SAME_NETWORK_PAIR_ERROR, Description, Explanation, LabelPage, LabelQuery
from streamer.outputs import DuplicateGroup, Identity, Match, Similar
from streamer.resolution import Resolution
from streamer.runtime.admin.deployment import Deployment
from streamer.web import requests, responses
from streamer.web.account_rows import (
    filter_by_type,
    filter_visible,
    find_identities,
    read_identities,
    read_matches,
    read_summaries,
)
from streamer.web.auth import Role
from streamer.web.errors import HttpError
from streamer.web.monitor import BACKEND_TIMEOUT_SECONDS, StatusMonitor
from streamer.web.routes import Route


class Api:
    """The handlers of the endpoints under /api. Those that are not coroutines block, and run in threads.

    An account that has no summary is being erased, so responses omit every row that refers to one.
    """

    def __init__(self, deployment: Deployment, monitor: StatusMonitor) -> None:
        self._deployment = deployment
        self._monitor = monitor
        self._client = Client(deployment.settings)
        self._publish_lock = threading.Lock()

    def list_routes(self) -> list[Route]:
        """Return a route for each JSON endpoint."""
        return [
            Route("GET", "status", self.get_status),
            Route("GET", "accounts", self.search_accounts),
            Route("GET", "account", self.get_account),
            Route("GET", "interests", self.get_interests),
            Route("GET", "pair", self.explain_pair),
            Route("GET", "matches", self.list_matches),
            Route("GET", "identities", self.list_identities),
            Route("GET", "identity", self.get_identity),
            Route("GET", "duplicates", self.list_duplicates),
            Route("GET", "changes", self.list_changes),
            Route("GET", "history", self.list_history),
            Route("GET", "review", self.list_review_pairs),
            Route("GET", "schemas", self.get_all_schemas),
            Route("GET", "schema", self.get_schema),
            Route("GET", "labels", self.list_labels, operation_id="list_labels"),
            Route("POST", "labels", self.publish_label, Role.REVIEW),
            Route("POST", "resolve", self.resolve_account),
            Route("POST", "erase", self.erase_account),
        ]

    def close(self) -> None:
        """Close the Kafka producer."""
        self._client.close()

    async def get_status(self, request: requests.EmptyRequest) -> responses.Overview:
        """Get the rates, lag, latency, workers, rejected records and the model."""
        return await self._monitor.get_overview()

    def search_accounts(self, request: requests.SearchRequest) -> responses.Accounts:
        """Search accounts by id, handle or name."""
        summaries, next_cursor = self._deployment.search_accounts(request.q, request.cursor, request.limit)
        return responses.Accounts(summaries, next_cursor or None)

    def get_account(self, request: requests.OneAccount) -> responses.Account:
        """Get an account with its words, neighbours, candidates, matches, similar accounts, identity and duplicates."""
        self._check_accounts_exist(request.name)
        description = _convert_rpc_result(self._deployment.describe_account(request.name), Description)
        matches = read_matches(self._deployment, [request.name])
        similar_rows = filter_by_type(Similar, self._deployment.get_rows("similar", [request.name]).values())
        similar_accounts = [account for row in similar_rows for account in row.similar]
        identities = find_identities(self._deployment, request.name, matches)
        groups = [description.duplicates] if description.duplicates else []
        summaries = read_summaries(self._deployment, [*matches, *similar_accounts, *identities, *groups])
        description.duplicates = next(iter(filter_visible(groups, summaries)), None)
        return responses.Account(
            **msgspec.structs.asdict(description),
            matches=filter_visible(matches, summaries),
            similar=filter_visible(similar_accounts, summaries),
            identity=next(iter(filter_visible(identities, summaries)), None),
            cards=summaries,
        )

    def get_interests(self, request: requests.OneAccount) -> responses.Interests:
        """Get an account's topics and words over time."""
        self._check_accounts_exist(request.name)
        periods = self._deployment.get_interests(request.name) or []
        return msgspec.convert({"items": periods}, responses.Interests)

    def explain_pair(self, request: requests.TwoAccounts) -> Explanation:
        """Explain why two accounts match or are duplicates, or why not."""
        self._check_networks(request, SAME_NETWORK_PAIR_ERROR)
        self._check_accounts_exist(request.name, request.other_name)
        return _convert_rpc_result(self._deployment.explain_pair(request.name, request.other_name), Explanation)

    def resolve_account(self, request: requests.AccountEvents) -> Resolution:
        """Find the accounts that look like the one that the events describe. It stores and changes nothing."""
        return self._deployment.resolve_account(msgspec.json.encode(event) for event in request.events)

    def list_matches(self, request: requests.PageRequest) -> responses.Matches:
        """List all matches."""
        # The table has each pair in both directions, of which one is returned.
        rows, next_cursor = self._deployment.scan_table("matches", request.cursor, 2 * request.limit)
        matches = [match for match in filter_by_type(Match, rows.values()) if match.network < match.other_network]
        summaries = read_summaries(self._deployment, matches)
        return responses.Matches(filter_visible(matches, summaries), summaries, next_cursor or None)

    def list_identities(self, request: requests.IdentitiesRequest) -> responses.Identities:
        """List all identities, or those that the filters select."""
        deployment = self._deployment
        if request.q.strip():
            accounts, next_cursor = deployment.search_accounts(request.q, request.cursor, request.limit)
            identities_by_id = {
                identity.id: identity
                for account in accounts
                for identity in find_identities(deployment, account.key, read_matches(deployment, [account.key]))
            }
            identities = list(identities_by_id.values())
        else:
            rows, next_cursor = deployment.scan_table("identities", request.cursor, request.limit)
            identities = filter_by_type(Identity, rows.values())
        if request.network:
            identities = [row for row in identities if request.network in {member.network for member in row.accounts}]
        if request.left_out:
            identities = [row for row in identities if row.left_out or row.omitted_left_out]
        summaries = read_summaries(deployment, identities)
        total_count = deployment.count_rows("identities")
        return responses.Identities(filter_visible(identities, summaries), summaries, next_cursor or None, total_count)

    def get_identity(self, request: requests.IdentityRequest) -> Identity:
        """Get an identity by its id."""
        identities = read_identities(self._deployment, [request.id])
        if not filter_visible(identities, read_summaries(self._deployment, identities)):
            raise HttpError(404, "no identity has that id")
        return identities[0]

    def list_duplicates(self, request: requests.PageRequest) -> responses.Duplicates:
        """List all groups of duplicates."""
        rows, next_cursor = self._deployment.scan_table("duplicates", request.cursor, request.limit)
        groups = filter_by_type(DuplicateGroup, rows.values())
        summaries = read_summaries(self._deployment, groups)
        total_count = self._deployment.count_rows("duplicates")
        return responses.Duplicates(filter_visible(groups, summaries), summaries, next_cursor or None, total_count)

    def list_changes(self, request: requests.LimitRequest) -> responses.Changes:
        """List the latest changes to matches."""
        return self.list_changes_after("", request.limit)

    def list_changes_after(self, change_id: str, limit: int) -> responses.Changes:
        """Return up to `limit` match changes, newest first. A non-empty `change_id` excludes those up to that id."""
        changes = self._deployment.list_match_changes(limit, change_id)[::-1]
        summaries = read_summaries(self._deployment, changes)
        return responses.Changes(filter_visible(changes, summaries), summaries)

    def get_last_change_id(self) -> str:
        """Return the id of the latest match change, or the lowest Redis stream id if there is none."""
        return max((change.id for change in self._deployment.list_match_changes(1)), default="0-0")

    def list_history(self, request: requests.HistoryRequest) -> responses.History:
        """List the changes to an account's matches, with the evidence, model and reason at the time."""
        entries = [
            entry
            for entry in self._deployment.read_history(request.name)
            if entry.time < float(request.cursor or "inf")
            and request.other_network in ("", entry.other_network)
            and request.other_account in ("", entry.other_account)
        ]
        # The cursor is a time, so a page has all entries of its last time.
        last_time = min((entry.time for entry in entries[: request.limit]), default=0)
        page = [entry for entry in entries if entry.time >= last_time]
        return responses.History(
            page, read_summaries(self._deployment, page), str(last_time) if len(page) < len(entries) else None
        )

    def list_review_pairs(self, request: requests.LimitRequest) -> responses.Questions:
        """List the pairs whose labels would be the most informative for training, and a few random matches."""
        pairs = self._deployment.list_review_pairs(request.limit) or []
        return msgspec.convert({"items": pairs}, responses.Questions)

    def list_labels(self, request: requests.LabelsRequest) -> responses.Labels:
        """List the labels, newest first."""
        result = self._deployment.list_labels(LabelQuery(**msgspec.structs.asdict(request)))
        if result is None:
            raise HttpError(503, "the workers are loading the labels: try again shortly")
        page = msgspec.convert(result, LabelPage)
        summaries = read_summaries(self._deployment, page.items)
        return responses.Labels(filter_visible(page.items, summaries), summaries, page.next, page.total)

    def get_all_schemas(self, request: requests.EmptyRequest) -> dict[str, Any]:
        """Get the JSON Schema of every topic's values, by topic."""
        return {topic: schemas.build_topic_schema(topic) for topic in schemas.TOPICS}

    def get_schema(self, request: requests.SchemaRequest) -> dict[str, Any]:
        """Get the JSON Schema of one topic's values."""
        if request.topic not in schemas.TOPICS:
            raise HttpError(404, f"no such topic: `topic` must be one of {', '.join(schemas.TOPICS)}")
        return schemas.build_topic_schema(request.topic)

    def publish_label(self, request: requests.Verdict) -> responses.Accepted:
        """Confirm or reject a pair of known accounts, or withdraw its label."""
        self._check_networks(request, SAME_NETWORK_LABEL_ERROR)
        self._check_accounts_exist(request.name, request.other_name)
        return self._publish_event(Label(**msgspec.structs.asdict(request)))

    def erase_account(self, request: requests.OneAccount) -> responses.Accepted:
        """Erase an account, and ignore later events by it or about it. The account need not be known yet."""
        return self._publish_event(Erase(**msgspec.structs.asdict(request)))

    def _publish_event(self, event: Event) -> responses.Accepted:
        # Without the timeout, a Kafka outage would block every thread of the pool.
        if not self._publish_lock.acquire(timeout=BACKEND_TIMEOUT_SECONDS):
            raise HttpError(503, "Kafka has not acknowledged an earlier event, so this one was not sent")
        try:
            self._client.publish([event])
        except RejectedEvents as error:
            raise UsageError(error.rejections[0].reason) from None
        finally:
            self._publish_lock.release()
        return responses.Accepted()

    def _check_networks(self, request: requests.TwoAccounts, error_message: str) -> None:
        """Raise UsageError if both accounts are on one network, unless the workers search it for duplicates."""
        is_within_network = request.network == request.other_network
        if is_within_network and request.network not in self._deployment.list_duplicate_networks():
            raise UsageError(error_message)

    def _check_accounts_exist(self, *account_names: str) -> None:
        """Raise a 404 error if one of the accounts has no summary.

        The message names the request field and not the id, which may be that of an erased account.
        """
        summaries = self._deployment.get_account_summaries(account_names)
        for account_name, field in zip(account_names, ("account", "other_account"), strict=False):
            if account_name not in summaries:
                raise HttpError(
                    404, f"`{field}` is not known on that network: it was never sent, is inactive or was erased"
                )


def _convert_rpc_result[Result](result: Any, result_type: type[Result]) -> Result:
    """Convert the match processor's response, which is empty if it does not have the account."""
    if not result:
        raise HttpError(404, "the match processor has not received that account yet: try again shortly")
    return msgspec.convert(result, result_type)
