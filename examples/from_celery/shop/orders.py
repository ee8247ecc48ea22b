"""What a view calls to take an order."""

from django.db import transaction

from dagexec import Client
from shop.flows import checkout
from shop.models import Order

client = Client()


@transaction.atomic
def place(products):
    order = Order.objects.create(products=products)
    params, key = {"order_id": order.pk}, f"order-{order.pk}"
    transaction.on_commit(lambda: client.submit(checkout, params, key=key))
    return order
