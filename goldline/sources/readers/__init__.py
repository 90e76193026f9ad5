"""Parse a local file into batches of records.

records       the entry point, `read_records`, which yields Arrow tables
formats       detects a file's format and opens it with the right reader
options       what a user can say about how a file is read, such as its encoding
csv           CSV and TSV
csv_blocks    a fast path for well-formed CSV and TSV, through Arrow's parser
quoting       splits delimited lines into rows, and tells whether a file uses quoting
xlsx          Excel workbooks
header        finds the header of a CSV file or a sheet
json          JSON Lines and JSON documents
json_blocks   fast paths for JSON Lines, which parse many lines at once
json_values   decodes and encodes JSON without changing how numbers are written
parquet       Parquet and Arrow IPC
documents     plain text files, each of which is one record
html          extracts the main text of a web page
warc          web archives: WARC and WET
entries       the types that the CSV, JSON and Excel readers return
"""
