# Seconds to enumerate every linear model of the first column, with g = n.
library(BMS)
data <- read.csv(commandArgs(TRUE)[1])
timing <- system.time(bms(data, mcmc = "enumerate", g = "UIP", mprior = "uniform", user.int = FALSE))
cat(timing[["elapsed"]], "\n")
