"""The GNN compiler's kernels: sparse products, attention, grouped GEMM, and their driver."""
