"""The result of a check, and the receipt that keeps an archive's results."""
