"""Run the named benchmarks, or all of them, and print Markdown tables."""

import argparse
import os
import platform
import warnings
from importlib import import_module

SECTIONS = [
    "traces",
    "ranking",
    "startup",
    "reading",
    "pymc_model",
    "zoo",
    "partition",
    "averages",
    "studies",
    "counts",
    "accuracy",
    "interface",
    "growth",
    "large",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    chosen = parser.parse_args().sections or SECTIONS
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
    warnings.simplefilter("ignore")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in chosen:
        section = import_module(f"benchmarks.{name}")
        print(f"\n## {section.__doc__}\n")
        for number, row in enumerate(section.rows()):
            if number == 0:
                print("|", " | ".join(row), "|\n|" + "---|" * len(row))
            print("|", " | ".join(row.values()), "|", flush=True)
