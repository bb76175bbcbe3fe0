"""Attaches the layers, steps and compiler to a session: for a profiler, the command or a block."""
