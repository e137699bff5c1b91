"""The fits that estimators start from, one in each file."""
