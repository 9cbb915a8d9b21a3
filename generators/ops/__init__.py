"""The ops. Every module in this package is loaded on first use, and registers its own with `@op`."""

from archdiff.generators.registry import Call, Op, all_ops, lookup, op

__all__ = ["Call", "Op", "all_ops", "lookup", "op"]
