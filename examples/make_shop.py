"""Write a generated shop: python examples/make_shop.py [DIRECTORY]

shop.sqlite has customers, products, orders and order lines. churn.csv says for some customers and
dates whether they ordered nothing in the next 60 days, and new.csv lists customers to predict for.
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

SCHEMA = """
CREATE TABLE customers (customer_id INTEGER PRIMARY KEY, plan TEXT, signed_up TEXT);
CREATE TABLE products (product_id INTEGER PRIMARY KEY, category TEXT, price REAL);
CREATE TABLE orders (
    order_id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers,
    ordered_at TEXT, channel TEXT
);
CREATE TABLE order_lines (
    order_id INTEGER REFERENCES orders, product_id INTEGER REFERENCES products, quantity INTEGER
);
"""
START, DAY_COUNT, HORIZON_DAYS = np.datetime64("2023-01-01", "s"), 720, 60
CATEGORIES = np.array(["books", "food", "games", "garden", "tools"])


def write_shop(
    directory: Path,
    customer_count: int = 1000,
    dates_per_customer: int = 5,
    order_rate: float = 0.04,
) -> int:
    """Each customer orders at a fixed rate until they leave. Buyers of games leave sooner.

    `order_rate` is the mean number of orders a day. Returns the number of orders and order lines.
    """
    rng, customers = np.random.default_rng(0), np.arange(customer_count)
    joined, plan = rng.uniform(0, 300, customer_count), rng.integers(2, size=customer_count)
    favourite = rng.integers(len(CATEGORIES), size=customer_count)
    lifetime = rng.gamma(3, np.where(favourite == 2, 90, 200) * (1 + plan / 2))
    active_days = np.minimum(lifetime, DAY_COUNT - joined)
    buyer = np.repeat(
        customers, rng.poisson(active_days * rng.gamma(3, order_rate / 3, customer_count))
    )
    day = joined[buyer] + rng.random(len(buyer)) * active_days[buyer]
    buyer, day = buyer[np.argsort(day)], np.sort(day)
    order = np.repeat(np.arange(len(buyer)), rng.integers(1, 4, len(buyer)))
    products = np.arange(5 * max(customer_count // 100, 10))  # the category is the id modulo 5
    product = rng.choice(products, len(order))
    is_favourite = rng.random(len(order)) < 0.6
    product += is_favourite * (favourite[buyer[order]] - product % 5)
    tables = {
        "customers": [customers, np.array(["free", "plus"])[plan], format_days(joined)],
        "products": [
            products,
            CATEGORIES[products % 5],
            rng.lognormal(3, 1, len(products)).round(2),
        ],
        "orders": [
            np.arange(len(day)),
            buyer,
            format_days(day),
            rng.choice(["app", "web"], len(day)),
        ],
        "order_lines": [order, product, rng.geometric(0.6, len(order))],
    }
    (directory / "shop.sqlite").unlink(missing_ok=True)
    with closing(sqlite3.connect(directory / "shop.sqlite")) as connection, connection:
        connection.executescript(SCHEMA)
        for name, columns in tables.items():
            rows = zip(*(column.tolist() for column in columns), strict=True)
            connection.executemany(
                f"INSERT INTO {name} VALUES ({','.join('?' * len(columns))})", rows
            )

    subject = np.repeat(customers, dates_per_customer)
    slots = np.tile(np.arange(dates_per_customer), customer_count) + rng.random(len(subject))
    moment = np.floor(301 + slots / dates_per_customer * (DAY_COUNT - HORIZON_DAYS - 301))
    events, queries = np.sort(buyer * 2 * DAY_COUNT + day), subject * 2 * DAY_COUNT + moment
    churned = np.searchsorted(events, queries) == np.searchsorted(events, queries + HORIZON_DAYS)
    rows = zip(subject.tolist(), format_days(moment).tolist(), churned.tolist(), strict=True)
    lines = (f"{customer},{date[:10]},{label:d}\n" for customer, date, label in rows)
    (directory / "churn.csv").write_text("customer_id,time,churned\n" + "".join(lines))
    (directory / "new.csv").write_text("customer_id\n" + "".join(f"{i}\n" for i in range(10)))
    return len(day) + len(order)


def format_days(days: np.ndarray) -> np.ndarray:
    return np.datetime_as_string(START + (days * 86_400).astype(np.int64))


if __name__ == "__main__":
    output_directory = Path(sys.argv[1] if sys.argv[1:] else ".")
    output_directory.mkdir(parents=True, exist_ok=True)
    write_shop(output_directory)
