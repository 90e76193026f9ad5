"""Load a recipe from YAML or a mapping, apply overrides to it, and report each mistake with its line."""
