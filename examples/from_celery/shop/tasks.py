"""A team's Celery tasks. Nothing here knows of dagexec."""

from decimal import Decimal

from celery import shared_task

from shop.models import Order

PRICES = {"tea": Decimal("3.50"), "scone": Decimal("2.75"), "jam": Decimal("0.90")}


@shared_task
def products_of(order_id):
    return Order.objects.get(pk=order_id).products


@shared_task
def price(product):
    return PRICES[product]


@shared_task
def add_up(amounts, order_id):
    Order.objects.filter(pk=order_id).update(total=sum(amounts))
    return sum(amounts)


@shared_task(bind=True, max_retries=3)
def charge(self, amount, order_id):
    if self.request.retries == 0:  # Stands in for a gateway that is sometimes down.
        raise self.retry(exc=ConnectionError("the gateway is down"), countdown=0.1)
    Order.objects.filter(pk=order_id).update(state="paid")


@shared_task(autoretry_for=[ConnectionError], retry_backoff=True)
def send_receipt(order_id):
    return f"You paid {Order.objects.get(pk=order_id).total}"


@shared_task
def mark_failed(order_id):
    Order.objects.filter(pk=order_id).update(state="failed")


@shared_task
def clear_failed():
    return Order.objects.filter(state="failed").delete()[0]
