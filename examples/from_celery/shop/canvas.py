"""Before: the checkout as a Celery canvas."""

from celery import chord

from shop import tasks


def checkout(order):
    prices = [tasks.price.s(product) for product in order.products]
    canvas = (
        chord(prices, tasks.add_up.s(order.pk))
        | tasks.charge.s(order.pk)
        | tasks.send_receipt.si(order.pk).set(countdown=1)
    )
    return canvas.on_error(tasks.mark_failed.si(order.pk))
