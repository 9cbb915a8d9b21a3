"""Runs the user's own commands and pytest suites on a target."""
