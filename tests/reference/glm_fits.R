# Writes glm_fits.json: R's fits of generalised linear models, with the rows that they saw.
# The data are those of R's datasets, MASS and robustbase packages; the clotting times are
# McCullagh and Nelder's, as on glm's help page.
suppressMessages({library(MASS); library(robustbase); library(jsonlite)})

# glmrob finds the gamma's dispersion only to uniroot's default of 1e-4. Ask for all the digits.
exact <- robustbase:::glmrobMqle
environment(exact) <- list2env(
  list(uniroot = function(...) stats::uniroot(..., tol = 1e-15)), parent = asNamespace("robustbase")
)
assignInNamespace("glmrobMqle", exact, "robustbase")

tight <- glm.control(1e-15, 500)
answer <- function(fit, dispersion) list(
  coef = unname(coef(fit)), std_error = unname(sqrt(diag(vcov(fit)))), dispersion = dispersion,
  deviance = if (is.null(fit$deviance)) NA else fit$deviance,
  null_deviance = fit$null.deviance, aic = if (is.null(fit$deviance)) NA else AIC(fit)
)
robust <- function(formula, family, data, c = 1.345, ...) {
  fit <- glmrob(formula, family, data, control = glmrobMqle.control(1e-13, maxit = 5000, tcc = c), ...)
  stopifnot(fit$converged)
  answer(fit, fit$dispersion)
}
case <- function(formula, data, distribution, link = NULL, start = NULL) {
  frame <- model.frame(formula, data)
  found <- list(
    distribution = distribution, link = link, X = unname(model.matrix(formula, frame)),
    y = unname(model.response(frame))
  )
  found <- Filter(Negate(is.null), found)
  found$offset <- model.offset(frame)
  if (distribution == "negative_binomial") {
    fit <- suppressWarnings(glm.nb(formula, data, control = glm.control(1e-13, 500)))
    return(c(found, list(ML = answer(fit, 1 / fit$theta))))
  }
  name <- switch(distribution, normal = "gaussian", gamma = "Gamma", sub("_", ".", distribution))
  usual <- if (grepl("binomial", distribution)) "logit" else "log"
  family <- do.call(name, list(if (is.null(link)) usual else link))
  fit <- suppressWarnings(glm(formula, family, data, start = start, control = tight))
  # Again, since glm stops early under some links, with the weights of the step before its last.
  for (again in 1:30) fit <- suppressWarnings(glm(formula, family, data, start = coef(fit), control = tight))
  found$ML <- answer(fit, summary(fit)$dispersion)
  has_robust <- distribution %in% c("binomial", "poisson", "gamma") && is.null(dim(found$y))
  if (has_robust && is.null(start)) found$M <- suppressWarnings(robust(formula, family, data))
  found
}

clotting <- data.frame(u = c(5, 10, 15, 20, 30, 40, 60, 80, 100), lot = c(118, 58, 42, 35, 27, 25, 21, 19, 18))
cases <- list(
  possum = case(Diversity ~ ., possumDiv, "poisson"),
  epilepsy = case(Ysum ~ Age10 + Base4 * Trt, epilepsy, "poisson"),
  insurance = case(Claims ~ District + as.integer(Group) + as.integer(Age) + offset(log(Holders)), Insurance, "poisson"),
  foodstamp = case(participation ~ tenancy + suppl.income + log(1 + income), foodstamp, "binomial"),
  birthwt = case(low ~ age + lwt + smoke + ht + ui, birthwt, "binomial"),
  quine = case(Days ~ Eth + Sex + Age + Lrn, quine, "negative_binomial"),
  seizures = case(Ysum ~ Age10 + Base4 * Trt, epilepsy, "negative_binomial"),
  clotting = case(lot ~ log(u), clotting, "gamma"),
  ozone = case(Ozone ~ Solar.R + Wind + Temp, na.omit(airquality), "gamma"),
  probit = case(low ~ age + lwt + smoke + ht + ui, birthwt, "binomial", "probit"),
  cloglog = case(low ~ age + lwt + smoke + ht + ui, birthwt, "binomial", "cloglog"),
  reciprocal = case(lot ~ log(u), clotting, "gamma", "inverse"),
  root = case(breaks ~ wool + tension, warpbreaks, "poisson", "sqrt"),
  additive = case(breaks ~ wool + tension, warpbreaks, "poisson", "identity"),
  timber = case(Volume ~ Girth + Height, trees, "normal", "log"),
  wind = case(Ozone ~ Solar.R + Wind + Temp, na.omit(airquality), "inverse_gaussian"),
  absences = case(Days ~ Eth + Sex + Age + Lrn, quine, "quasipoisson"),
  farming = case(I(Agriculture / 100) ~ Education + Catholic, swiss, "quasibinomial"),
  menarche = case(cbind(Menarche, Total - Menarche) ~ Age, menarche, "binomial"),
  rotifer = case(cbind(pm.y, pm.tot - pm.y) ~ density, rotifer, "quasibinomial")
)
cases$possum$hat <- robust(Diversity ~ ., poisson(), possumDiv, 1.6, weights.on.x = "hat")
write_json(cases, "glm_fits.json", digits = NA, auto_unbox = TRUE)
