"""The canvas: price each order, add them up, send one invoice."""

from billing import BASKETS, add_up, invoice, price
from celery import chord

canvas = chord([price.s(order) for order in BASKETS], add_up.s()) | invoice.s(customer="Ada")

if __name__ == "__main__":
    print(canvas.apply().get())  # With a broker and a worker: canvas.delay().get()
