"""Runs models on targets, compares the outcomes and explains the failures."""
