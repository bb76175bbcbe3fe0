"""Attaching to a profiler, and everything that is changed in the process meanwhile."""
