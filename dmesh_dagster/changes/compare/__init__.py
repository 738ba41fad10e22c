"""Finds the differences between two contracts, and names the rule of each."""
