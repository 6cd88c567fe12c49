"""Errors whose message is written for the user, and is shown without a traceback."""


class StreamerError(Exception):
    """The job cannot continue. The message names the cause and, where there is one, the fix."""


class UsageError(StreamerError):
    """A setting, an argument or an entire input is invalid."""
