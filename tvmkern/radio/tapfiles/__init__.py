"""Channels from files."""
