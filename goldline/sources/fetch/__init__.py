"""Turn a source's address into data files on the local disk.

locate       the entry point, which calls the other modules and lists the data files
local        finds the files at a path or a glob pattern
selection    decides which files in a folder or archive are data
skipped      warns about the files that are not read
archives     reads and unpacks zip and tar archives
http         downloads http(s):// addresses
s3           mirrors s3:// addresses
hub          downloads hf://datasets/ addresses from the Hugging Face Hub
hub_viewer   reads a Hub dataset through the dataset viewer's API when its files can't be reached
"""
