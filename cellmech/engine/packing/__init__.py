"""The packed row, its attention and the CPU's kernels."""
