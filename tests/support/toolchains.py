"""Marks for tests that need more than Python."""

import shutil

import pytest


def _needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"{' and '.join(missing)} must be on the PATH")


needs_java = _needs("java", "mvn")
needs_node = _needs("node", "npm")
