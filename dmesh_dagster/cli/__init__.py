"""Thin commands with lazy imports."""
