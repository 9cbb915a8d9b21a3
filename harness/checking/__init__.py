"""Decides whether a given model is safe on a target, and finds a cure if it is not."""
