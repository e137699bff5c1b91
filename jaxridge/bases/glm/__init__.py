"""Bases for binary, count and gamma responses. docs/distributions.md has the method."""
