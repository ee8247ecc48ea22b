"""A team's Celery tasks. Nothing here knows of dagexec."""

from celery import Celery, shared_task

app = Celery("billing")

PRICES = {"tea": 350, "scone": 275, "jam": 90}
BASKETS = {101: ["tea", "scone"], 102: ["tea"], 103: ["scone", "jam", "jam"]}


@app.task
def price(order: int) -> int:
    return sum(PRICES[product] for product in BASKETS[order])


@shared_task
def add_up(amounts: list[int]) -> int:
    return sum(amounts)


@app.task(bind=True, max_retries=2)
def invoice(self, cents: int, customer: str) -> str:
    try:
        return send(f"{customer} owes {cents / 100:.2f}")
    except ConnectionError as error:
        raise self.retry(exc=error, countdown=1) from error


def send(text: str) -> str:
    """Where a real one would call a mail service."""
    return text
