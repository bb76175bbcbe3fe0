"""What operators cost in FLOPs and bytes, and what devices can do at their peak."""
