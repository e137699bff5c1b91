# Writes lm_inference.json: what lm, anova and predict say of two of R's data sets.
# Run from this folder: Rscript lm_inference.R
#
# The data are published figures: warpbreaks (Tippett 1950) and mtcars (Henderson and Velleman 1981).
library(jsonlite)

case <- function(formula, data, tested, weights = NULL) {
  data$w <- if (is.null(weights)) 1 else weights
  model <- lm(as.formula(formula), data, weights = w)
  new <- data[seq(1, nrow(data), 5), ]
  test <- function(terms) {
    smaller <- update(model, paste(". ~ . -", paste(terms, collapse = " - ")), data = data)
    found <- anova(smaller, model)[2, ]
    list(terms = I(terms), F = found$F, df = found$Df, residual_df = found$Res.Df, p = found$`Pr(>F)`)
  }
  list(
    formula = formula, data = as.list(data), table = unname(cbind(coef(summary(model))[, -3], na.omit(confint(model)))),
    covariance = unname(vcov(model, complete = FALSE)), tests = lapply(tested, test),
    r_squared = summary(model)$r.squared, sigma = sigma(model),
    mean = unname(predict(model, new, interval = "confidence", level = 0.9)),
    observation = unname(predict(model, new, interval = "prediction", level = 0.9, weights = new$w))
  )
}

breaks <- transform(warpbreaks, wool = as.character(wool), tension = as.character(tension))
cars <- mtcars[c("mpg", "wt", "hp", "cyl", "gear", "qsec")]
cases <- list(
  additive = case("breaks ~ wool + tension", breaks, list("tension", c("wool", "tension"))),
  crossed = case("breaks ~ wool * tension", breaks, list("wool:tension")),
  curved = case("mpg ~ wt + poly(hp, 2) + factor(cyl)", cars, list("poly(hp, 2)", "factor(cyl)", "wt")),
  weighted = case("mpg ~ wt + hp", cars, list("hp"), weights = 1 + seq_len(32) %% 3),
  no_intercept = case("mpg ~ 0 + wt + qsec", cars, list("wt")),
  offset = case("mpg ~ wt + hp + offset(qsec)", cars, list("hp")),
  empty_cell = case("mpg ~ factor(cyl) * factor(gear)", cars, list("factor(cyl):factor(gear)"))
)
write_json(cases, "lm_inference.json", digits = 13, auto_unbox = TRUE)
