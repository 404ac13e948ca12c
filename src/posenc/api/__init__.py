"""What the commands do, as Python calls: read, compute, draw."""
