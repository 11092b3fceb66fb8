"""Instruction sets, building, timing, settings and errors."""
