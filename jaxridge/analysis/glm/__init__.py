"""What `fit` and `compare` do differently for binary, count and gamma responses."""
