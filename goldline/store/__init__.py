"""Published datasets and training runs: how they are laid out in a store, and how they are read.

A store is a folder or an S3 prefix that holds one folder for each dataset. Start with `dataset`.

    dataset          `Dataset`, one published version: its rows, tokens, ledger and loaders
    layout           `DatasetFolder`, which lists a dataset's versions and tracks the latest one
    runs             `Run`, the folder of one training run
    parents          choosing the earlier run that a run continues from
    upload           uploading and verifying a version's files
    locks            the locks that keep `goldline gc` from removing files during a build
    model_files      finding and hashing the weights in a model's folder
    tokenizer_files  writing a stored tokenizer out for transformers
    views            a dataset as DuckDB views, for SQL queries
    decoded          a row's tokens as text, with its targets marked
    notebook         the HTML summary that a `Dataset` shows in a notebook
"""
