"""Write rides.csv: invented taxi rides whose true weights are known."""

import csv
from pathlib import Path

import numpy as np

ROWS = 2_000
SURCHARGE = {"clear": 0.0, "rain": 1.5, "snow": 4.0}


def main() -> None:
    random = np.random.default_rng(0)
    metres = random.lognormal(8.3, 0.6, ROWS).round()
    minutes = (metres / 400 * random.lognormal(0, 0.3, ROWS)).round(1)
    weather = random.choice(list(SURCHARGE), ROWS, p=[0.7, 0.25, 0.05])
    fare = 3 + 0.0012 * metres + 0.4 * minutes + [SURCHARGE[kind] for kind in weather]
    fare = (fare + random.normal(0, 0.5, ROWS)).round(2)
    with Path(__file__).with_name("rides.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["metres", "minutes", "weather", "fare"])
        writer.writerows(zip(metres.astype(int), minutes, weather, fare, strict=True))


if __name__ == "__main__":
    main()
