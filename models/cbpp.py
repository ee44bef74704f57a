"""Cases of pleuropneumonia in a new herd of 20 cattle, from a binomial mixed model in Bambi."""

import bambi as bmb
import pandas as pd

import ppv

data = ppv.models.load_data("cbpp").astype({"period": "category"})
model = bmb.Model("p(incidence, size) ~ period + (1|herd)", data, family="binomial")

if __name__ == "__main__":
    idata = model.fit(chains=4, random_seed=1)
    herd = pd.DataFrame({"herd": ["new"], "period": [1], "size": [20]})
    result = ppv.decompose(idata, model=model, new_data=herd)
    print(result)
