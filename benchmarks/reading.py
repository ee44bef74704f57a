"""Reading files, in a new process with its imports"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import ROOT, Row, best, duration

STAN = ROOT / "tests/data/stan"
COMMAND = "import sys, ppv._cli; sys.exit(ppv._cli.main())"


def process(code: str, *arguments: object) -> float:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return best(lambda: subprocess.run(command, check=True, capture_output=True), 3)


def draws(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 8)), columns=list("abcdefgh")).round(6)
    frame["k"] = rng.choice(["low", "middle", "high"], rows)
    return frame.assign(y=(frame["a"] + (frame["k"] == "low") + frame["b"]).round(6))


def stan_files(folder: Path, width: int) -> list[Path]:
    """Four chains of 1,000 draws, with the comments and settings of a real run."""
    rng, lines = np.random.default_rng(0), (STAN / "sample_1.csv").read_text().splitlines()
    start = next(number for number, line in enumerate(lines) if line.startswith("lp__"))
    names = [*lines[start].split(","), *(f"log_lik.{k + 1}" for k in range(width))]
    end = lines.index("# Adaptation terminated")
    adaptation, timing = lines[end : end + 4], "\n".join(lines[-5:])
    head = "\n".join([*lines[:start], ",".join(names), *adaptation])
    config = (STAN / "sample_1_config.json").read_text()
    paths = [folder / f"wide{width}_{chain}.csv" for chain in range(1, 5)]
    for chain, path in enumerate(paths, 1):
        own = head.replace("save_warmup = true", "save_warmup = false")
        own = own.replace("num_samples = 900", "num_samples = 3000").replace(
            "id = 1", f"id = {chain}"
        )
        np.savetxt(
            path,
            rng.normal(size=(1000, len(names))),
            "%.6g",
            ",",
            header=own,
            footer=timing,
            comments="",
        )
        settings = json.loads(config) | {"id": chain}
        settings["method"]["sample"] |= {"save_warmup": False, "num_samples": 3000}
        settings["output"]["file"] = path.name
        path.with_name(f"{path.stem}_config.json").write_text(json.dumps(settings))
    return paths


def timed(work: str, paths: list[Path], request: list[str], peer: str, code: str) -> Row:
    return {
        "File": f"{work} ({sum(path.stat().st_size for path in paths) / 2**20:.3g} MB)",
        "`ppv.read`": duration(process("import sys, ppv; ppv.read(sys.argv[1:])", *paths)),
        "`ppv decompose`": duration(process(COMMAND, "decompose", *paths, *request)),
        "Peer, reading only": f"{peer}: {duration(process(f'import sys; {code}', *paths))}",
    }


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, request = Path(name), ["y", "--by", "k"]
        for size, style in [(4000, {}), (10**6, {}), (10**6, {"sep": ";", "decimal": ","})]:
            draws(size).to_csv(path := folder / "draws.csv", index=False, **style)
            code = f"import pandas; pandas.read_csv(sys.argv[1], **{style})"
            work = f"CSV, {size:,} rows" + (", decimal commas" if style else "")
            yield timed(work, [path], request, "pandas", code)
        wide = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 3000)).round(6))
        pd.concat([draws(4000), wide.add_prefix("z.")], axis=1).to_csv(path, index=False)
        code = "import pandas; pandas.read_csv(sys.argv[1])"
        yield timed("CSV, 3,010 columns", [path], request, "pandas", code)
        draws(10**6).to_parquet(path := folder / "draws.parquet")
        code = "import pandas; pandas.read_parquet(sys.argv[1])"
        yield timed("Parquet, 1,000,000 rows", [path], request, "pandas", code)
        draws(4000).to_excel(path := folder / "draws.xlsx", index=False)
        code = "import pandas; pandas.read_excel(sys.argv[1])"
        yield timed("xlsx, 4,000 rows", [path], request, "pandas", code)
        for width in (20, 3000):
            code = (
                "import cmdstanpy; files = sys.argv[1:]; "
                "files += [name.replace('.csv', '_config.json') for name in files]; "
                "cmdstanpy.from_output_files(files).draws_pd()"
            )
            paths = stan_files(folder, width)
            work = f"Stan, 4 chains of {width + 11:,} columns"
            yield timed(work, paths, ["y_new", "--by", "beta"], "CmdStanPy", code)
    code = "import arviz; arviz.from_netcdf(sys.argv[1])"
    yield timed("netCDF", [ROOT / "tests/data/pymc5.nc"], ["y", "--by", "tau"], "ArviZ", code)
