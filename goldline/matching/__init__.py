"""Text matching for deduplication, leak detection and decontamination.

    exact       normalizes ("folds") texts and hashes them, to find exact duplicates
    words       splits folded texts into words and hashes their n-grams
    sketches    computes MinHash sketches and their LSH bands, to find near-duplicates
    passages    samples and compares passages, to find a text within another
    signatures  computes the digests, sketches and samples of many texts in one pass
    compare     checks a suggested pair against its whole texts
    hash_sets   counts the hashes that two texts share
    kernels     holds the loops over bytes and words, which numba compiles

For speed, everything works on a whole `TextBuffer`: the UTF-8 bytes of many texts, end to end.
"""
