"""One interface for files on the local disk and objects in an S3 bucket.

    protocol       the `Location` interface, which the rest of Goldline uses
    addresses      parses a path or an s3:// URL into a `Location`
    disk           `Location` on the local disk
    bucket         `Location` in an S3 bucket
    s3             the boto3 client, and the translation of its errors
    leases         locks in a bucket, which expire if their holder dies
    checked        files and folders that are verified against checksums
    cache_entries  small cache entries that carry their own checksum

boto3 is imported only when a bucket is used.
"""
