"""The radio channel kernel: planning, streaming, tuning and export."""
