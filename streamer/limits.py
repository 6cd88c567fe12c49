"""Limits on input. A record that exceeds one is rejected with the limit's name."""

MAX_RECORD_BYTES = 512 * 1024
MAX_NESTING = 256
MAX_TEXT_LENGTH = 100_000
MAX_ID_LENGTH = 2048
MAX_NAME_LENGTH = 2048
MAX_LIST_LENGTH = 1000
MAX_ATTRIBUTES = 64  # In one event. An account keeps as many, the most recently written.
MAX_ATTRIBUTE_NAME_LENGTH = 100
MAX_ATTRIBUTE_VALUES = 32  # In the list of one attribute.
MAX_ATTRIBUTE_LENGTH = 512  # Of one value.
MAX_RESOLVE_EVENTS = 1000
MAX_NETWORKS = 64
MAX_ACCOUNTS = 2**25  # A posting has 25 bits for the account index. Accounts that are only referenced count too.
MAX_CANDIDATE_PAIRS = 2**31  # The candidate graph's pair indices are 32-bit.
MAX_DUPLICATE_GROUP_SIZE = 128  # Every two accounts of a group are compared.
MAX_DOCUMENT_BYTES = 16 * 1024 * 1024  # One value in a file, such as a page of an API, which may hold many records.
MAX_UNSTREAMED_BYTES = 2**30  # A file that must be read whole: a workbook, unpacked, or an X archive's long posts.
MAX_EXPANSION = 500  # The decompression ratio. A file that repeats one event compresses about 350-fold.


def format_limit_error(limit_name: str, subject: str) -> str:
    """Return the message that `subject` exceeds the limit that this module defines as `limit_name`."""
    return f"{subject} is past the limit {limit_name} ({globals()[limit_name]:,})"
