"""Policies, exceptions, access and masking decisions. Pure."""
