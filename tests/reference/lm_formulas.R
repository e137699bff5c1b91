# Writes lm_formulas.json: random formulas on random tables, with lm's answers. From the root:
#   Rscript tests/reference/lm_formulas.R 150 > tests/reference/lm_formulas.json
library(splines)
set.seed(1)

draw_table <- function(n, gaps) {
  table <- data.frame(
    x = round(runif(n, 0.5, 6), 2),
    z = round(rnorm(n), 2),
    Leaf.Width = round(rlnorm(n, 0, 0.5), 2),
    yield = sample(20000:60000, n),
    k = sample(c(1L, 2L, 10L), n, TRUE),
    g = sample(c("low", "mid", "high"), n, TRUE),
    dose = factor(sample(c(20, 5), n, TRUE)),
    flag = runif(n) < 0.5
  )
  table$y <- round(exp(1 + 0.2 * table$x + 0.3 * table$flag + rnorm(n, 0, 0.3)), 2)
  for (name in gaps) table[sample(n, 2), name] <- NA
  table
}

gappy <- c("y", "z", "yield", "k", "g", "dose", "flag")
tables <- list(
  list(train = draw_table(70, NULL), new = draw_table(6, NULL)),
  list(train = draw_table(80, gappy), new = draw_table(8, c("z", "g")))
)
responses <- c("y", "y", "log(y)", "y - z", "y^2", "1/y", "scale(y)", "I(y/x)", "sqrt(y) + x")
spellings <- list(
  c("x", "log(x)", "I(x^2)", "poly(x, 2)", "bs(x, df = 4)", "ns(x, df = 3)", "I((x + 1)^2/2)",
    "log(x - 1)", "I(x > 3)", "poly(x, 2, raw = TRUE)", "pmax(x, 3)"),
  c("z", "scale(z)", "exp(z)", "abs(z)", "ifelse(z > 0, z, 0)", "bs(z, knots = 0, degree = 1)",
    "I((z > 0) + (z > 1))"),
  c("Leaf.Width", "log(Leaf.Width, 2)", "sqrt(Leaf.Width)"),
  c("scale(yield)", "I(yield^2/1e9)", "log10(yield)"),
  c("k", "factor(k)", "as.factor(k)", "I(k^2)", "C(factor(k), contr.sum)"),
  c("g", "g", "relevel(factor(g), ref = 'mid')", "I(g == 'low')"),
  "dose",
  "flag"
)
# Left out: A:C + B:C without C, where R gives one level of B no slope (see docs/coming-from.md).
shapes <- c(
  "A + B", "A + B + C + D", "A*B", "A*B + C", "A:B + C", "A/B", "(A + B + C)^2", "A + A:B",
  "A*B - A", "(A + B):C + C + D", "A*(B + C)", "A + B + C - B", "A:B:C", "(A + B)/C"
)
endings <- c("", "", "", "", " - 1", " + 0", " + offset(z)", " + offset(log(x)) - 1")

draw_formula <- function() {
  chosen <- sapply(sample(spellings, 4), function(options) sample(options, 1))
  shape <- gsub("([A-D])", "<\\1>", sample(shapes, 1))
  for (i in 1:4) shape <- gsub(paste0("<", LETTERS[i], ">"), chosen[i], shape, fixed = TRUE)
  paste0(sample(responses, 1), " ~ ", shape, sample(endings, 1))
}

answer <- function(formula, table) {
  data <- tables[[table]]
  # Unsimplified, y ~ a - b would also lose the rows in which b is missing.
  simplified <- formula(terms(as.formula(formula), data = data$train, simplify = TRUE))
  model <- lm(if (grepl("- [^1]", sub(".*~", "", formula))) simplified else formula, data$train)
  list(
    formula = formula, table = table - 1, rank = model$rank,
    full_rank = !anyNA(coef(model)), dropped = I(as.integer(model$na.action) - 1),
    rss = deviance(model), fitted = head(as.vector(fitted(model)), 4),
    predicted = as.vector(predict(model, data$new))
  )
}

count <- as.integer(commandArgs(TRUE)[1])
formulas <- c("y ~ .", "scale(y) ~ .", "y - z ~ . - k", "log(y) ~ . + x:g", replicate(count, draw_formula()))
cases <- suppressWarnings(Map(answer, formulas, rep_len(1:2, length(formulas)), USE.NAMES = FALSE))
json <- function(x) jsonlite::toJSON(x, dataframe = "columns", auto_unbox = TRUE, na = "null", digits = I(11))
cat('{"tables":', json(tables), ',\n"cases":[\n', paste(sapply(cases, json), collapse = ",\n"), "\n]}\n", sep = "")
