"""The `ppv` command. Nothing heavy is imported until the arguments have been parsed."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from ppv import __version__

COMMANDS = {
    "decompose": "split the predictive variance in one order",
    "scope": "list the decompositions in every order",
    "shapley": "average each step's term over the orders",
    "rank": "rank every parameter by its share when learned first and last",
    "value": "find what information is worth for a choice among options",
    "partition": "give the ICC and R-squared with their credible intervals",
}
EXAMPLES = """examples:
  ppv decompose trace.nc y --by tau mu
  ppv decompose draws.csv --mean mu --sd sigma --by a+b ...
  ppv decompose out_*.csv y_rep --by mu+tau
  ppv decompose models.csv --by scenario model --format csv
  ppv decompose trace.nc y --by mu --transform '>300'
  ppv scope trace.zarr y --by a b c --plot scope.png
  ppv rank draws.csv y
  ppv value draws.csv usual_care new_drug --by efficacy cost_a+cost_b
  ppv partition out_*.csv --fixed xb --group-sd site=tau --sd sigma"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ppv: error: {message}. See '{self.prog} --help'.\n")


def parser() -> Parser:
    style = {"epilog": EXAMPLES, "formatter_class": argparse.RawDescriptionHelpFormatter}
    root = Parser("ppv", description="Where does a prediction's uncertainty come from?", **style)  # type: ignore[arg-type]
    root.add_argument("--version", action="version", version=f"ppv {__version__}")
    commands = root.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        add = commands.add_parser(name, help=summary, description=summary, **style).add_argument  # type: ignore[arg-type]
        add(
            "inputs",
            nargs="+",
            metavar="FILE",
            help="a trace, a table of draws or of models, or Stan's file for each chain; then "
            "the target, which is the variable that is predicted, or several columns",
        )
        add(
            "--by",
            nargs="+",
            metavar="STEP",
            help="outermost first; a+b is one step, ... is all the rest, and each:DIM is one for "
            "each label",
        )
        if name in ("rank", "value"):
            add("--options", metavar="DIM", help="the dimension that holds a decision's options")
        if name == "rank":
            add("--no-last", dest="last", action="store_false", help="skip the last shares")
        if name == "partition":
            add("--group-sd", nargs="+", metavar="[GROUP=]NAME", help="the sd of a group's effects")
            add("--fixed", metavar="NAME", help="the linear predictor, without those effects")
            add("--family", help="normal (the default), logit, probit, cloglog or poisson")
            add("--scale", choices=["response", "link"], default="response")
        add("--parameters", metavar="FILE", help="a second table, with the same draws' parameters")
        add("--mean", metavar="NAME", help="the outcome's mean given a draw, in place of a target")
        add("--sd", metavar="NAME", help="its standard deviation: a name or a number")
        add("--var", metavar="NAME", help="or its variance")
        add(
            "--transform",
            metavar="FUNCTION",
            help="decompose a function of the target: an event such as '>300' or '>=1,<5', or "
            "one of exp, exp10, expm1, log, log10, log1p, sqrt, square, abs and expit",
        )
        add("--weights", metavar="NAME", help="a weight for each draw")
        add("--group", help="the group that holds the target")
        add("--coords", nargs="+", metavar="DIM=LABEL", default=[], help="the points to keep")
        add("--sample-dims", nargs="+", metavar="DIM", help="the dimensions that hold the draws")
        add(
            "--independent",
            action=argparse.BooleanOptionalAction,
            help="say that the rows are not a chain, or that they are",
        )
        add("--factors", nargs="+", metavar="COLUMN", help="what tells a table's models apart")
        add("--points", nargs="+", metavar="COLUMN", help="a table of models' prediction points")
        add("--encoding", default="utf-8", help="that of a CSV file, such as cp1252")
        add("--sheet", help="the sheet of a workbook that has several tables")
        add("--decimal", choices=[".", ","], help="a CSV's decimal mark, if that is ambiguous")
        add(
            "--exact-labels",
            action="store_true",
            help="take a table's rows as they are: Aa is not AA, and none is a sum",
        )
        add("--format", choices=["text", "csv", "json"], default="text")
        add("-o", "--output", metavar="FILE", help="write here instead of to standard output")
        add("--plot", metavar="FILE", help="draw to a .png, .svg, .pdf or (with plotly) .html file")
    return root


def main(argv: Sequence[str] | None = None) -> int:
    root = parser()
    arguments, later = root.parse_known_args(argv)
    # The target may follow an option, as in `trace.nc --group prior y`.
    if any(word.startswith("-") for word in later):
        root.error(f"unrecognized arguments: {' '.join(later)}")
    arguments.inputs += later
    try:
        from ppv._cli.run import run

        run(arguments)
    except KeyboardInterrupt:
        print("ppv: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does; closing now keeps Python's own complaint away.
        sys.stderr.close()
        return 141
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        print("ppv: error:", " ".join(str(error).split()) or type(error).__name__, file=sys.stderr)
        return 1
    return 0
