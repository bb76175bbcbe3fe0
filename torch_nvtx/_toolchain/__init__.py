"""Outside programs: the compiler that builds the autograd extension, and nsys."""
