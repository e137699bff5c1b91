# Writes glm_errors.json: R's errors for any variance, and Firth's fit to separated data.
# The data are those of R's datasets, MASS and brglm2 packages.
suppressMessages({library(MASS); library(sandwich); library(brglm2); library(jsonlite)})

case <- function(fit) list(
  X = unname(model.matrix(fit)), y = unname(fit$y), coef = unname(coef(fit)),
  std_error = unname(sqrt(diag(vcov(fit)))), HC3 = unname(sqrt(diag(vcovHC(fit, "HC3"))))
)
tight <- glm.control(1e-15, 500)
write_json(list(
  mtcars = case(glm(am ~ hp + wt, binomial, mtcars, control = tight)),
  warpbreaks = case(glm(breaks ~ wool + tension, poisson, warpbreaks, control = tight)),
  epil = case(glm(y ~ base + trt + age, poisson, epil, control = tight)),
  endometrial = case(glm(
    HG ~ NV + PI + EH, binomial, endometrial, method = "brglmFit", type = "MPL_Jeffreys",
    epsilon = 1e-12, maxit = 1000
  ))
), "glm_errors.json", digits = NA, auto_unbox = TRUE)
