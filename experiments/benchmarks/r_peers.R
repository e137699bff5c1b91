# Fits each data set in a file with rlm, lmrob or glmrob. r_peers.py runs it.
arguments <- commandArgs(trailingOnly = TRUE)
method <- arguments[1]
shape <- as.integer(arguments[3:5]) # data sets, n, p
data <- array(readBin(arguments[2], "double", prod(shape + c(0, 0, 1))), rev(shape + c(0, 0, 1)))
fit <- if (method == "rlm") {
  loadNamespace("MASS")
  function(X, y) coef(MASS::rlm(X, y, acc = 1e-8, maxit = 2000))
} else if (startsWith(method, "glmrob_")) {
  loadNamespace("robustbase")
  family <- get(sub("glmrob_", "", method))()
  function(X, y) coef(robustbase::glmrob(y ~ X - 1, family))
} else {
  control <- robustbase::lmrob.control(k.max = 2000, max.it = 500, cov = "none")
  function(X, y) robustbase::lmrob.fit(X, y, control)$coefficients
}
set.seed(0)
coefs <- matrix(NA_real_, shape[3], shape[1])
start <- Sys.time()
for (i in seq_len(shape[1])) {
  rows <- t(data[, , i])
  try(coefs[, i] <- suppressWarnings(fit(rows[, -1, drop = FALSE], rows[, 1])))
}
writeBin(c(as.numeric(Sys.time() - start, units = "secs"), coefs), arguments[2])
