"""What Goldline's data looks like. Nothing here reads or writes a file.

| modules | describe |
|---|---|
| `recipe/`, `cleaning`, `train`, `objectives` | the keys of a recipe |
| `sections`, `bounds`, `recipe_locations` | how those keys are checked, and where each was written |
| `rows/` | valid rows of each kind, and the published tables, as pandera schemas |
| `traces`, `messages`, `decisions`, `nested` | the nested values in rows |
| `folding`, `leaks` | when two rows count as the same |
| `manifest`, `tables`, `reasons`, `findings`, `provenance`, `cleaning_summary` | a published version |
| `run`, `evaluations/` | a training run and its scores |
| `scores` | the result of `goldline score` |
"""
