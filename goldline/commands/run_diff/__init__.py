"""Compare two training runs. Start at `command.diff_runs`."""
