"""Models to test with: the graph, its reference, Hypothesis strategies and format writers."""
