"""Turn sums into jobs for the kernels, forward and backward, for particular graphs."""
