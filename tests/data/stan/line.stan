// A line through four points, with known noise: the posterior is normal, and known by hand.
transformed data {
  vector[4] x = [-1, -1, 1, 1]';
  vector[4] y = [0, 1, 3, 4]';
}
parameters {
  vector[2] beta;
}
model {
  y ~ normal(beta[1] + beta[2] * x, 2);
}
generated quantities {
  real y_new = normal_rng(beta[1] + 3 * beta[2], 2);
  int above = y_new > 6;
}
