"""The script in ISSUE.md, which builds a small model and runs it with nothing but the runtime's usual API."""
