"""What the commands do, which they import only when they run."""
