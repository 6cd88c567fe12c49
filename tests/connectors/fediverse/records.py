"""Mastodon API records and ActivityPub objects for tests."""

from datetime import UTC, datetime

JANUARY, FEBRUARY, MARCH = (int(datetime(2026, month, 1, tzinfo=UTC).timestamp()) for month in (1, 2, 3))
PUBLIC = "https://www.w3.org/ns/activitystreams#Public"


class MastodonUser:
    """Builds the records of one user. A `number` gives it a numeric actor address."""

    def __init__(self, username, host="a.example", handle_domain=None, number=None):
        self.username = username
        self.handle = f"{username}@{handle_domain or host}"
        self.url = f"https://{host}/@{username}"
        self.uri = f"https://{host}/ap/users/{number}" if number else f"https://{host}/users/{username}"
        self.account_id = self.uri if number else f"{username}@{host}"

    def build_account(self, **fields):
        return {"id": "7", "acct": self.handle, "url": self.url, "uri": self.uri, "discoverable": True} | fields

    def build_status(self, time, **account_fields):
        return {
            "id": str(time),
            "uri": f"{self.uri}/statuses/{time}",
            "created_at": datetime.fromtimestamp(time, UTC).isoformat(),
            "visibility": "public",
            "content": "<p>Glazing bowls</p>",
            "account": self.build_account(**account_fields),
        }

    def build_actor(self, **fields):
        return {"type": "Person", "id": self.uri, "preferredUsername": self.username, "discoverable": True} | fields

    def build_activity(self, activity_type, target, **fields):
        return {"type": activity_type, "actor": self.uri, "object": target} | fields

    def build_update(self, time, **actor_fields):
        return self.build_activity("Update", self.build_actor(**actor_fields), id=f"{self.uri}#updates/{time}")

    def build_delete(self):
        return self.build_activity("Delete", self.uri, id=f"{self.uri}#delete")
