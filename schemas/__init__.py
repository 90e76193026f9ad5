"""What Goldline's data looks like. Nothing here reads or writes a file.

| modules | describe |
|---|---|
| `recipe`, `train`, `objectives` | the keys of a recipe |
| `rows/` | valid rows of each kind, and the published tables, as pandera schemas |
| `traces`, `decisions` | the nested values in rows of those two kinds |
| `manifest`, `tables`, `reasons`, `findings` | a published version |
| `run`, `evaluations/` | a training run and its scores |
"""
