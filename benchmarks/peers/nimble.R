# Two chains of the same mixture through NIMBLE's Chinese restaurant process, as JSON.
library(nimble)
y <- scan(commandArgs(TRUE)[1], quiet = TRUE)
n <- length(y)
tables <- 50
model <- nimbleModel(nimbleCode({
  mu ~ dnorm(0, sd = 10)
  variance ~ dinvgamma(3, scale = 2)
  alpha ~ dgamma(2, rate = 1)
  seat[1:n] ~ dCRP(alpha, size = n)
  for (k in 1:tables) theta[k] ~ dnorm(mu, var = variance)
  for (i in 1:n) y[i] ~ dpois(exp(theta[seat[i]]))
}), constants = list(n = n, tables = tables), data = list(y = y), inits = list(
  mu = 2, variance = 1, alpha = 2, seat = 1 + (y > median(y)), theta = rep(c(1, 3), tables / 2)
))
sampler <- buildMCMC(configureMCMC(model, monitors = c("alpha", "seat", "theta")))
compiled <- compileNimble(model, sampler)$sampler
timing <- system.time(chains <- runMCMC(compiled, niter = 5000, nburnin = 1000, nchains = 2, setSeed = 1:2))

# The mean of G over the occupied atoms, with Dirichlet weights; this part is not timed.
summaries <- lapply(chains, function(draws) apply(draws, 1, function(draw) {
  sizes <- tabulate(draw[1 + 1:n], tables)
  weights <- rgamma(tables, sizes)
  c(sum(weights * exp(draw[1 + n + 1:tables])) / sum(weights), draw[[1]], sum(sizes > 0))
}))
pick <- function(row) unname(lapply(summaries, function(chain) chain[row, ]))
cat(jsonlite::toJSON(list(y_mean = pick(1), alpha = pick(2), n_clusters = pick(3),
  seconds = timing[["user.self"]]), auto_unbox = TRUE, digits = 8), "\n")
