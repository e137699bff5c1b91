# How often robustbase::lmrob's 95% intervals cover the slopes, on normal X and errors.
#   Rscript experiments/lmrob_coverage.R
library(robustbase)
set.seed(1)

covered <- function(n, p) {
  X <- matrix(rnorm(n * p), n)
  y <- rnorm(n)
  bounds <- tryCatch(suppressWarnings(confint(lmrob(y ~ X)))[-1, ], error = function(e) cbind(NA, NA))
  mean(bounds[, 1] < 0 & bounds[, 2] > 0)
}
for (size in list(c(20, 2), c(50, 5), c(30, 20))) {
  shares <- replicate(400, covered(size[1], size[2]))
  cat(size, round(100 * mean(shares, na.rm = TRUE), 1), "refused:", sum(is.na(shares)), "\n")
}
