"""From an address to local files, and from a file to batches of records, whatever its format."""
