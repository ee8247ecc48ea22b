"""Loads a day's orders from a CSV file into SQLite, every night. Needs pandas and pyarrow.

docs/how-to/scheduled-etl.md goes through it.
"""

import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pandas as pd

from dagexec import Fail, Skip, Workflow

RATES = {"EUR": 1.0, "GBP": 1.17, "USD": 0.92}


def extract(exports: Path, day: date) -> pd.DataFrame:
    if f"{day}.csv" not in [file.name for file in exports.iterdir()]:  # No folder is a failure.
        raise Skip(f"no export for {day}")
    return pd.read_csv(exports / f"{day}.csv")


def transform(orders: pd.DataFrame) -> pd.DataFrame:
    if unknown := set(orders.currency) - set(RATES):
        raise Fail(f"no rate for {', '.join(sorted(unknown))}")
    orders["euros"] = orders.amount * orders.currency.map(RATES)
    return orders.groupby("customer", as_index=False).euros.sum().round(2)


def load(totals: pd.DataFrame, database: Path, day: date) -> int:
    with closing(sqlite3.connect(database)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS sales (day, customer, euros)")
        db.execute("DELETE FROM sales WHERE day = ?", [str(day)])
        totals.assign(day=str(day)).to_sql("sales", db, if_exists="append", index=False)
    return len(totals)


flow = Workflow(
    "orders",
    params={"day": date, "exports": "exports", "database": "warehouse.db"},
    schedule={"cron": "30 2 * * *", "timezone": "Europe/Berlin", "param": "day"},
    notify="ops",
    ship=["etl.py"],
    defaults={"retry": 3, "timeout": "10m"},
)
orders = flow.add("extract", extract)
totals = flow.add("transform", transform, inputs={"orders": orders})
flow.add("load", load, inputs={"totals": totals}, queue="warehouse")
