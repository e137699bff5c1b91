"""Finding the roots of estimating equations, and their derivatives."""
