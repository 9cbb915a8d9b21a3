"""Models under test, generated or given: their formats, their files, their inputs, and how each is cut down."""
