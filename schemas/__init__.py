"""What data looks like. Nothing here reads or writes a file."""
