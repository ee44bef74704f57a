# Seconds for one smooth of a net benefit on each parameter. The last columns are the benefits.
library(mgcv)
draws <- read.csv(commandArgs(TRUE)[1], header = FALSE)
count <- as.integer(commandArgs(TRUE)[2])
cat(system.time(for (y in draws[-(1:count)]) for (x in draws[1:count]) {
  means <- fitted(gam(y ~ s(x, bs = "cr")))
  value <- mean(pmax(means, 0)) - max(mean(means), 0)
})[["elapsed"]], "\n")
