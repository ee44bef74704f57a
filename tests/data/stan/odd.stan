parameters { real mu; matrix[2,3] m; }
model { mu ~ std_normal(); to_vector(m) ~ std_normal(); }
generated quantities {
  tuple(real, array[2] real) t = (mu, {normal_rng(mu, 1), normal_rng(2*mu, 1)});
  array[2] tuple(real, int) at = {(mu, 1), (2*mu, 2)};
  complex_vector[2] z = [to_complex(mu, 1), to_complex(2, mu)]';
  real bad = positive_infinity(); real worse = not_a_number();
}
