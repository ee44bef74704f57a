"""Every public call: first in a process (with its imports), and later"""

from collections.abc import Iterator

from benchmarks.timing import Row, duration, fresh

COMMON = """
import ppv, numpy as np, pandas as pd, xarray as xr
from benchmarks import inputs
m = ppv.models
"""
TRACE = "d = inputs.trace(points=1 if small else 1000)"
RESULT = TRACE + "; r = ppv.decompose(d, 'y', ['a', 'b'])"
MODEL = (
    "d, model = inputs.sleepstudy(); new = dict(days=np.linspace(0, 9, 1 if small else 1000), s=0)"
)
COUNTS = "y = m.CountGenerator().sample(100 if small else 10_000, 0)"
FIT = COUNTS + "; fit = m.dpmp(y)"
FRAME = "f, x = inputs.regression(100 if small else 5000, 3 if small else 8)"
AVERAGE = FRAME + "; a = m.glm_average(f, 'y', x, family='gaussian', new_data=f[:9])"
FILE = (
    "import tempfile, ppv._cli; t = tempfile.TemporaryDirectory(); p = t.name + '/d.csv'; "
    "inputs.trace(draws=1000 if small else 100_000, width=1).squeeze().to_dataframe().to_csv(p)"
)
CALLS = {
    "`decompose`, factors": (TRACE, "ppv.decompose(d, 'y', ['a', 'b'])"),
    "`decompose`, a block of 20": (TRACE, "ppv.decompose(d, 'y', ['block'])"),
    "`decompose`, a new group": (
        MODEL,
        "ppv.decompose(d, model=model, new_data=new, new='subject')",
    ),
    "`decompose` by `levels`": (
        MODEL,
        "ppv.decompose(d, model=model, new_data=new, by=ppv.levels(model))",
    ),
    "`decompose`, a contrast": (TRACE, "ppv.decompose(d, 'y', ['a', 'b'], contrast='sum')"),
    "`scope` and its summary": (TRACE, "ppv.scope(d, 'y', ['a', 'b', 'u']).summary()"),
    "`shapley`": (TRACE, "ppv.shapley(d, 'y', ['a', 'b', 'u'])"),
    "`assess`": (TRACE, "ppv.assess(d, 'y', ['a', 'b'])"),
    "`rank`": (
        "d = inputs.trace(width=1 if small else 45).squeeze('point')",
        "ppv.rank(d, 'y')",
    ),
    "`shapley`, `each` of 12 or 30": (
        "d = inputs.trace(width=12 if small else 30)",
        "ppv.shapley(d, 'y', [ppv.each('element')])",
    ),
    "`decompose_value`": (
        "d = inputs.decision(1000 if small else 100_000)",
        "ppv.decompose_value(d, 'benefit', ['p[1]', ...], options='option')",
    ),
    "`decompose_entropy`": (
        TRACE + "; p = 1 / (1 + np.exp(d.y))",
        "ppv.decompose_entropy(d, probs=p, by=['a', 'u'])",
    ),
    "`decompose_covariance`": (
        "d = inputs.trace(2 if small else 100)",
        "ppv.decompose_covariance(d, 'y', ['a', 'b'])",
    ),
    "`levels`, `scope_size`": (MODEL, "ppv.levels(model), ppv.scope_size(2 if small else 100)"),
    "saving a result and opening it": (
        RESULT + "; import tempfile; t = tempfile.TemporaryDirectory(); p = t.name + '/r.nc'",
        "r.to_netcdf(p), ppv.Decomposition.from_netcdf(p)",
    ),
    "`interval`": (RESULT, "r.interval()"),
    "`interval`, with `model=`": (
        MODEL + "; r = ppv.decompose(d, model=model, new_data=new, new='subject')",
        "r.interval()",
    ),
    "`compare`": (RESULT, "ppv.compare(dict(a=r, b=r), d.y[0, 0])"),
    "`average` of 6 fits": (
        TRACE,
        "ppv.decompose(ppv.average(dict.fromkeys('abcdef', d), weights=dict.fromkeys('abcdef', "
        "1)), 'y')",
    ),
    "`glm_average`, binomial": (
        FRAME,
        "ppv.decompose(m.glm_average(f, 'hit', x, family='binomial', new_data=f[:9]))",
    ),
    "closed forms": (
        COUNTS,
        "m.normal(y), m.normal_gamma(y), m.beta_binomial(), m.two_way_anova(2, 2)",
    ),
    "`fep`": (COUNTS, "m.fep(y)"),
    "`rep`": (COUNTS, "m.rep(y)"),
    "`dpmp`": (COUNTS, "m.dpmp(y)"),
    "a fit's `pmf`, `band` and `scores`": (FIT, "fit.pmf(), fit.band(), fit.scores()"),
    "`fep_model`, `rep_model`, `dpmp_model`": (
        COUNTS,
        "m.fep_model(y), m.rep_model(y), m.dpmp_model(y)",
    ),
    "`three_way_cv`": (COUNTS, "m.three_way_cv(y, dict(a=m.rep, b=m.dpmp), n_bnp=1.2 * len(y))"),
    "`learning_curves`": (COUNTS, "m.learning_curves(y, [len(y) // 4, len(y) // 2], replicates=3)"),
    "`plot_decomposition`, `plot_band`": (RESULT, "ppv.plot_decomposition(r), ppv.plot_band(r)"),
    "`plot_scope`, `plot_compare`": (
        RESULT + "; s = ppv.scope(d, 'y', ['a', 'b'])",
        "ppv.plot_scope(s), ppv.plot_compare(dict(a=r))",
    ),
    "`plot_weights`, `plot_inclusion`": (AVERAGE, "ppv.plot_weights(a), ppv.plot_inclusion(a)"),
    "`plot_predictive`, `plot_mixing`": (FIT, "ppv.plot_predictive(fit), ppv.plot_mixing(fit)"),
    "`plot_learning`": (
        "c = m.learning_curves(sizes=range(50, 70 if small else 250, 10), replicates=2)",
        "ppv.plot_learning(c)",
    ),
    "`ppv decompose` on a CSV": (FILE, "ppv._cli.main(['decompose', p, 'y', '--by', 'a', 'u'])"),
    "`ppv scope` on a CSV": (FILE, "ppv._cli.main(['scope', p, 'y', '--by', 'a', 'u'])"),
}


def rows() -> Iterator[Row]:
    for name, (setup, call) in CALLS.items():
        row = {"Call": name}
        for size in ("Small", "Large"):
            first, later = fresh(f"{COMMON}small = {size == 'Small'}\n{setup}", call, 2)[0]
            row |= {f"{size}, first": duration(first), f"{size}, later": duration(later)}
        yield row
