"""Tensor expressions and their schedules: pure TVM, no I/O."""
