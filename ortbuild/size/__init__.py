"""Size reports for libraries, and size budgets."""
