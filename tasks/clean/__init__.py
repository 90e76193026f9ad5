"""The clean stage, which starts in `stage`. `goldline.cleaning` has what the built-in steps compute.

- `planning` turns the recipe's `clean` section into steps. A `step` drops and changes rows through an `editor`.
- `language`, `quality`, `repeated_lines` and `mask` are the built-in steps, and `prose` finds the text that they read.
- `user_steps` has `map` and `drop_if`. `user_calls` calls the user's function, and `updates` writes what it returns.
"""
