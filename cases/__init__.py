"""The differential tests that `pytest --arch` collects, regression cases and known findings."""
