"""Ranges for the layers of a model: which modules get one, under what name, and the call hook."""
