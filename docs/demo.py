"""Fit one small regression with NUTS and with ADVI, check both fits, and mend the second."""

import numpy as np
import pymc as pm

import pymc_ksd as pk

# Speed (mph) and stopping distance (ft) of 50 cars: Ezekiel (1930), Methods of Correlation Analysis.
# fmt: off
speed = np.array([
    4, 4, 7, 7, 8, 9, 10, 10, 10, 11, 11, 12, 12, 12, 12, 13, 13, 13, 13, 14, 14, 14, 14, 15, 15,
    15, 16, 16, 17, 17, 17, 18, 18, 18, 18, 19, 19, 19, 20, 20, 20, 20, 20, 22, 23, 24, 24, 24, 24, 25,
])
distance = np.array([
    2, 10, 4, 22, 16, 10, 18, 26, 34, 17, 28, 14, 20, 24, 28, 26, 34, 34, 46, 26, 36, 60, 80, 20, 26,
    54, 32, 40, 32, 40, 50, 42, 56, 76, 84, 36, 46, 68, 32, 48, 52, 56, 64, 66, 54, 70, 92, 93, 120, 85,
])
# fmt: on

with pm.Model(coords={"term": ["const", "speed"]}) as model:
    beta = pm.Normal("beta", 0, 5, dims="term")
    sigma = pm.HalfNormal("sigma", 2)
    pm.Normal("root_distance", beta[0] + beta[1] * speed / 10, sigma, observed=np.sqrt(distance))
    fits = {
        "NUTS": pm.sample(chains=4, cores=1, random_seed=1, progressbar=False),
        "ADVI": pm.fit(30_000, random_seed=1, progressbar=False).sample(4000, random_seed=1),
    }

for name, idata in fits.items():
    print(f"\n{name}")
    pk.diagnose(idata, model=model, progressbar=False)

print("\nADVI, refined")
pk.diagnose(pk.refine(fits["ADVI"], model=model, progressbar=False), model=model, progressbar=False)
