"""The structure of Draper's (1995) oil-price example: economic models nested in scenarios.

THE NUMBERS ARE MADE UP. His data are not available, so this shows the method and nothing more.
"""

import pandas as pd

import ppv

made_up = pd.DataFrame(
    [
        ("glut", "trend", 18, 4, 0.15),
        ("glut", "cartel", 23, 6, 0.10),
        ("steady", "trend", 30, 9, 0.25),
        ("steady", "cartel", 50, 14, 0.25),
        ("embargo", "trend", 45, 12, 0.10),
        ("embargo", "shock", 70, 22, 0.15),
    ],
    columns=["scenario", "model", "mean", "sd", "weight"],
)

if __name__ == "__main__":
    result = ppv.decompose(ppv.average(made_up), by=["scenario", "model"])
    print("Made-up oil prices, in dollars a barrel\n", result, sep="\n")
