"""The sweep's cases: every op in every dtype, over the sizes at which kernels change path."""
