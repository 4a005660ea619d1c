"""A pandas script with one slow Python function and one slow numpy call."""

import numpy as np
import pandas as pd  # type: ignore[import-untyped]


def parse_code(text: str) -> int:
    total = 0
    for letter in text:
        total = (total * 31 + ord(letter)) % 1009
    return total


def clean(sales: pd.DataFrame) -> pd.Series:
    return sales["code"].map(parse_code)


def rank(prices: np.ndarray) -> np.ndarray:
    return np.argsort(prices, kind="stable")


def main() -> None:
    random = np.random.default_rng(1)
    sales = pd.DataFrame({"code": ["EU-WEST-2041-STANDARD-DELIVERY"] * 500_000})
    clean(sales)
    rank(random.random(6_000_000))


main()
