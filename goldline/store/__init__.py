"""Published datasets and the cache of finished work: how they lie on disk, and how they are read."""
