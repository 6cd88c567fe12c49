"""The results of `doctor`'s checks."""

from typing import Literal, NamedTuple

CheckLevel = Literal["ok", "warning", "fault"]


class CheckResult(NamedTuple):
    """The result of one check. A "fault" loses data or stops work, and a "warning" weakens a guarantee."""

    level: CheckLevel
    message: str
    suggested_fix: str = ""
