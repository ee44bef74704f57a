# Seconds for one tensor-product smooth. The file's columns are u, v, and then the targets.
library(mgcv)
draws <- read.csv(commandArgs(TRUE)[1], header = FALSE)
seconds <- sapply(draws[-(1:2)], function(target) {
  frame <- data.frame(y = target, u = draws[[1]], v = draws[[2]])
  system.time(gam(y ~ te(u, v, bs = "cr"), data = frame))[["elapsed"]]
})
cat(median(seconds), "\n")
