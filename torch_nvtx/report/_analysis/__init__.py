"""From events to rows, and from rows to views and comparisons."""
