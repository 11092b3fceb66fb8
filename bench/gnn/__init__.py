"""Benchmarks of the GNN compiler."""
