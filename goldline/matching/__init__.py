"""Text matching for deduplication, leak detection and decontamination.

    exact      normalizes ("folds") texts and hashes them, to find exact duplicates
    words      splits folded texts into words and hashes their n-grams, to find shared passages
    sketches   computes MinHash sketches and their LSH bands, to find near-duplicates

For speed, everything is vectorized with numpy over a `TextBuffer`: the UTF-8 bytes of many texts, end to end.
"""
