"""Writes a case's script, which needs only numpy and the runtime. `drafts` is the way in."""
