"""How to run fast: lanes, folds, kernels and every unstable JAX API. No statistics."""
