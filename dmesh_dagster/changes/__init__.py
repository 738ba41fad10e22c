"""Diff, classification, impact, routing and the gate. Pure but for reading git."""
