"""The stages of the pipeline, with one module or folder for each. Start with `build.py`, which calls them in order
from `download` to `release`.

| stage | what it does |
|---|---|
| `plan` | Loads the recipe, and resolves its store, tokenizer and defaults. |
| `download` | Finds or fetches the source files, and hashes them. |
| `sample` | For `goldline build --sample`, picks the records to try the recipe on. |
| `validate` | Reads the records into shards, marks the invalid ones, and gives each row an id. |
| `clean` | Applies the recipe's cleaning steps, which drop rows or change them. |
| `filter` | Applies the recipe's `where` and `checks`, and the kind's own checks, such as the gold audit. |
| `split` | Assigns each row to train, validation or test. |
| `decontaminate` | As a part of `split`, marks the train rows that share a passage with a benchmark. |
| `dedup` | Marks leaks between splits, and duplicates within a split. |
| `empty_splits` | After `dedup` and `tokenize`, stops the build if a split that the recipe asks for has no rows left. |
| `tokenize` | Chooses or trains the tokenizer, and gives each row its token ids. |
| `publish` | Writes the rows, tokens, ledger and manifest to the store, as a version. |
| `release` | Makes that version the latest, unless it fails a gate. |
| `train` | Trains a model on a version, and scores it. |

`context` is what every stage has access to, and `results` is what each passes to the next.

Stages are plain functions that don't import Prefect. `goldline.flows.stages` wraps each one in a Prefect task.
"""
