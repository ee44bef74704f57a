"""Eight schools (Rubin 1981): level by level for one school, and then for a new school."""

import pymc as pm

import ppv

with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
    se = pm.Data("se", [15.0, 10, 16, 11, 9, 11, 10, 18], dims="school")
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5)
    theta = mu + tau * pm.Normal("z", dims="school")
    pm.Normal("y", theta, se, observed=[28, 8, -3, 7, -1, 1, 18, 12], dims="school")

if __name__ == "__main__":
    idata = pm.sample(model=model, chains=4, target_accept=0.95, random_seed=1)
    print(ppv.decompose(idata, model=model, by=ppv.levels(model), coords={"school": "A"}))
    new_school = {"school": ["I"], "se": [12.0]}
    result = ppv.decompose(idata, model=model, new_data=new_school, new="school")
    print(result)
