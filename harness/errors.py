"""The errors that users see as one message. Each names the cause and the fix."""


class ArchdiffError(Exception):
    exit_status = 3


class UsageError(ArchdiffError):
    """Bad usage or input."""

    exit_status = 2


class HarnessError(ArchdiffError):
    """The harness or its environment failed. That is never a finding, and never a pass."""


class Unavailable(ArchdiffError):
    """A runtime cannot be had on a target. The message is the reason that reports show."""


class DoesNotStart(Unavailable):
    """A runtime is there and fails as it starts. The others go on, but the run is no pass."""
