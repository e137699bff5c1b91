"""From the tables and formulas that users pass to a matrix of numbers."""
