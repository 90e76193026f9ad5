"""Divide a large source into chunks, so that it is read in parallel and only its changed parts are read again.

chunk        the types of chunk, and the functions that divide a source into them
boundaries   chooses where chunks end, based on their content
transfer     packs a chunk into one file for a remote worker
"""
