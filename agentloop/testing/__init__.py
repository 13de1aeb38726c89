"""Scenarios, virtual time and fault sweeps."""
