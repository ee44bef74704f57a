# Seconds for the recipe in Appendix C of Dustin, Chaudhuri and Clarke: BIC weights within each
# link, and 100,000 independent normal draws of each model's coefficients.
library(BMA)
flights <- read.csv(commandArgs(TRUE)[1])
predictors <- with(flights, data.frame(t = temperature, t2 = temperature^2, s = pressure))
launch <- c(1, 31, 31^2, 200)

moments_for <- function(link) {
  fit <- bic.glm(predictors, flights$damaged / 6, glm.family = binomial(link), wt = flights$rings)
  t(vapply(seq_along(fit$postprob), function(model) {
    coefficients <- matrix(rnorm(4e5, fit$mle[model, ], fit$se[model, ]), nrow = 4)
    p <- fit$linkinv(c(launch %*% coefficients))
    c(fit$postprob[model], mean(p), var(p))
  }, numeric(3)))
}
cat(system.time(lapply(c("logit", "cloglog", "probit"), moments_for))[["elapsed"]], "\n")
