"""Reduces the events of a profile to a small report for each rank."""
