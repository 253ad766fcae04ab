"""The failures that the benchmark reports, each with its exit status."""


class BenchError(Exception):
    """The benchmark cannot go on. The message says why, and what to do."""

    exit_status = 1


class NoNamespacesError(BenchError):
    """This machine will not let us make the network."""

    exit_status = 3


class RunError(BenchError):
    """A library failed, or gave a wrong sum."""


class RunTimeoutError(RunError):
    """A library had not finished when its time was up."""
