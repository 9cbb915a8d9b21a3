"""Models that the user brings: their files, their inputs, and what they are compared with."""
