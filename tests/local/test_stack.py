"""The advice that `streamer up` logs."""

from streamer.local.stack import _format_recover_command
from streamer.settings import Settings


def test_the_recover_command_has_the_changed_settings_and_no_secret():
    settings = Settings(prefix="other", http_token="hunter2" * 5, schema_registry="https://linker:hunter2@127.0.0.1")
    assert _format_recover_command(settings) == "STREAMER_PREFIX=other streamer recover"


def test_the_recover_command_has_no_user_without_its_password():
    settings = Settings(schema_registry_user="linker", schema_registry_password="hunter2")
    assert _format_recover_command(settings) == "streamer recover"
