"""CPU kernels emitted by Apache TVM."""
