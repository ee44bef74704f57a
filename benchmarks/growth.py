"""Growth: time and the process's peak memory, at the usual size and at ten times that"""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.interface import COMMON
from benchmarks.timing import ROOT, Row, duration, fresh

NEW_DATA = "d, model = inputs.sleepstudy(); new = dict(days=np.linspace(0, 9, n), s=0)"
TABLE = (
    "a = pd.DataFrame(dict(g=np.arange(n) % 50, k=range(n), mean=np.sin(range(n)), sd=1, weight=1))"
)
# What grows, its usual size, the set-up and the call.
CASES = [
    ("Draws, factors", 4000, "d = inputs.trace(500, draws=n)", "ppv.decompose(d, 'y', ['a', 'b'])"),
    (
        "Draws, regression",
        4000,
        "d = inputs.trace(20, draws=n)",
        "ppv.decompose(d, 'y', ['u', 'block'])",
    ),
    ("Points", 2000, "d = inputs.trace(n)", "ppv.decompose(d, 'y', ['a', 'u'])"),
    ("Groups", 24, "d = inputs.trace(500, groups=n)", "ppv.decompose(d, 'y', ['b'])"),
    ("Block width", 85, "d = inputs.trace(20, width=n)", "ppv.decompose(d, 'y', ['block'])"),
    ("Points, with `model=`", 10_000, NEW_DATA, "ppv.decompose(d, model=model, new_data=new)"),
    ("Models in a table", 10_000, TABLE, "ppv.decompose(ppv.average(a))"),
    ("Counts, `dpmp`", 10_000, "y = m.CountGenerator().sample(n, 0)", "m.dpmp(y, random_seed=0)"),
    ("Counts, `rep`", 10_000, "y = m.CountGenerator().sample(n, 0)", "m.rep(y)"),
]
REFUSALS = {
    "`scope`, 30 steps": "ppv.scope(inputs.trace(), 'y', [str(k) for k in range(30)])",
    "`shapley`, 60 steps": "ppv.shapley(inputs.trace(width=60), 'y', [ppv.each('element')])",
    "a scope's summary, 10,000 points": (
        "d = inputs.trace(10_000, 40); ppv.scope(d, 'y', [(d.a > 0).rename(k) for k in 'vwxyz'])"
        ".summary()"
    ),
    "nested simulation, 100,000 points": (
        "import pymc as pm\nwith pm.Model() as model: pm.VonMises('z', pm.Normal('u'), 1, "
        "shape=10**5)\nppv.decompose(inputs.trace(), 'z', model=model)"
    ),
    "a covariance, 5,000 points": "ppv.decompose_covariance(inputs.trace(5000, 400), 'y', 'a')",
    "`glm_average`, 40 predictors": (
        "f, x = inputs.regression(99, 40); m.glm_average(f, 'y', x, family='gaussian', new_data=f)"
    ),
    "`glm_average`, 5,000 columns": (
        "f = inputs.regression(5000, 3)[0].astype({'x0': str}); "
        "m.glm_average(f, 'y', ['x0'], family='gaussian', new_data=f)"
    ),
    "`glm_average`, 50 in `always`": (
        "f, x = inputs.regression(99, 50); "
        "m.glm_average(f, 'y', [], always=x, family='gaussian', new_data=f)"
    ),
    "`rep`, a count of a trillion": "m.rep([10**12])",
    "`dpmp`, a million distinct counts": "m.dpmp(np.arange(10**6))",
    "`pmf` of a million counts": "m.fep([10**6]).pmf()",
}
CAPS = "import resource\nresource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))\n"


def row(work: str, usual: str, larger: str) -> Row:
    return {"What grows": work, "Usual": usual, "Ten times": larger}


def measured(size: int, setup: str, call: str) -> str:
    seconds, memory = fresh(f"{COMMON}n = {size}\n{setup}", call, 2)
    return f"{size:,}: {duration(seconds[1])}, {memory:.0f} MB"


def rows() -> Iterator[Row]:
    for work, size, setup, call in CASES:
        yield row(work, measured(size, setup, call), measured(10 * size, setup, call))
    for work, call in REFUSALS.items():
        command = [sys.executable, "-c", CAPS + COMMON + call]
        errors = subprocess.run(
            command, capture_output=True, text=True, timeout=10, cwd=ROOT
        ).stderr
        refused = errors.splitlines()[-1].startswith("ValueError")
        yield row(
            f"Past the limit: {work}",
            "",
            "refused within 10 s and 2 GB" if refused else "NOT REFUSED",
        )
