"""Incidents, the outbox and delivery."""
