"""How uncertain is a new subject's reaction time, after each day without enough sleep?"""

import pandas as pd
import pymc as pm

import ppv


def build() -> pm.Model:
    data = ppv.models.load_data("sleepstudy")
    index, subjects = pd.factorize(data["Subject"])
    with pm.Model(coords={"subject": subjects, "obs": data.index}) as model:
        days = pm.Data("days", data["Days"].astype(float), dims="obs")
        s = pm.Data("s", index, dims="obs")
        a, b = pm.Normal("a", 250, 50), pm.Normal("b", 0, 20)
        tau_a, tau_b = pm.HalfNormal("tau_a", 50), pm.HalfNormal("tau_b", 15)
        ua = pm.Deterministic("ua", tau_a * pm.Normal("za", dims="subject"), dims="subject")
        ub = pm.Deterministic("ub", tau_b * pm.Normal("zb", dims="subject"), dims="subject")
        mu = pm.Deterministic("mu", a + ua[s] + (b + ub[s]) * days, dims="obs")
        pm.Normal("y", mu, pm.HalfNormal("sigma", 50), observed=data["Reaction"], dims="obs")
    return model


if __name__ == "__main__":
    model = build()
    idata = pm.sample(model=model, chains=4, random_seed=1)

    new_data = {"days": range(10), "s": [0] * 10}
    result = ppv.decompose(idata, "y", model=model, new_data=new_data, new="subject")
    print(result.sel(obs=9))

    ppv.plot_decomposition(result, along="days").savefig("sleepstudy.png")
    print("\nSaved sleepstudy.png")
