"""What the built-in cleaning steps compute. These modules work on columns of text, and know nothing of rows or shards.

| module | what it does |
|---|---|
| `language` | Identifies a text's language. |
| `segments` | Finds the words, lines and paragraphs of many documents at once. |
| `repetition` | Measures how much of each document repeats itself. |
| `quality` | Lists the Gopher and FineWeb rules, with what each one measures. |
| `c4` | Has the C4 rules, which also remove lines. |
| `lines` | Removes some lines from documents. |
| `masking` | Replaces e-mail addresses, IP addresses and phone numbers. |

`goldline.tasks.clean` applies them to a dataset's rows, and writes the ledger.
"""
