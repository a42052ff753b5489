"""Load and validate recipes, and resolve a selection to a Plan."""
