"""How many people support a measure, when a simulated survey reached only some of the regions?"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import ppv

rng = np.random.default_rng(1)
regions = pd.Index(list("ABCDEFGHIJKL"))
census = pd.MultiIndex.from_product([regions, [0, 1]], names=["region", "older"]).to_frame(False)
census["people"] = rng.integers(2_000, 10_000, len(census))
effects = pd.Series(rng.normal(0, 0.5, len(regions)), regions)

surveyed = regions[:9]
survey = census[census["region"].isin(surveyed)].assign(asked=60)
support = expit(effects[survey["region"]].to_numpy() + 0.6 * survey["older"] - 0.2)
survey["yes"] = rng.binomial(survey["asked"], support)

with pm.Model(coords={"region": surveyed}) as model:
    where = pm.Data("where", surveyed.get_indexer(survey["region"]), dims="cell")
    older, n = (pm.Data(name, survey[name], dims="cell") for name in ("older", "asked"))
    effect = pm.HalfNormal("tau") * pm.Normal("z", dims="region")
    logit = pm.Normal("a") + pm.Normal("b") * older + effect[where]
    pm.Binomial("yes", n, logit_p=logit, observed=survey["yes"], dims="cell")

if __name__ == "__main__":
    idata = pm.sample(model=model, chains=4, random_seed=1)
    # Nine regions keep their draws, and three are drawn. The index counts among all twelve.
    everyone = {
        "region": regions,
        "where": regions.get_indexer(census["region"]),
        "older": census["older"],
        "asked": census["people"],
    }
    result = ppv.decompose(
        idata, model=model, new="region", new_data=everyone, contrast="sum", random_seed=1
    )
    print(result)
