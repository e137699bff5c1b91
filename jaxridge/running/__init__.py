"""The one runner behind every host function."""
