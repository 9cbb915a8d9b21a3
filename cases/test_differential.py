"""The tests of `pytest --arch`. The plugin gives each its parameters."""

from collections.abc import Callable


def test_case(archdiff_case: Callable[[], None]) -> None:
    """One regression case on one architecture. It fails on a new finding."""
    archdiff_case()


def test_family(archdiff_cell: Callable[[], None]) -> None:
    """The sweep, or generated models of one family, in one format, on one runtime and architecture."""
    archdiff_cell()
