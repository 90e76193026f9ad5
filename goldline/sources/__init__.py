"""Read the user's input: from an address in a recipe to local files, and from a file to batches of records.

fetch/     finds or downloads a source's files; start at `fetch.locate.locate_source`
chunks/    divides a large file into chunks that are read in parallel and cached separately
readers/   detects a file's format and parses it; start at `readers.records.read_records`
cells      converts a column of records to text or to SQL types, whatever format it came from
rewrite    writes a subset of a file's records back in the file's own format
replacing  changes some of a record's values for `rewrite`
tables     writes an in-memory table to a file, so that it is read like any other source
streams    opens and decompresses files
limits     the size limits on input
"""
