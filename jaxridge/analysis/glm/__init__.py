"""What `fit` and `compare` do differently where the model is not linear."""
