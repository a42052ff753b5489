"""The jobs of a recipe, and the steps that every CI system runs."""
