"""The default estimator. docs/adaptive.md gives its equations."""
