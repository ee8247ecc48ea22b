"""The same tasks as a workflow. Run this file, or: dagexec run after.py:flow"""

from billing import BASKETS, add_up, invoice, price

from dagexec import Retry, Workflow

flow = Workflow("billing")
prices = [flow.add(f"price-{order}", price, args={"order": order}) for order in BASKETS]
total = flow.add("total", add_up, inputs={"amounts": prices})
sent = flow.add(
    "invoice",
    invoice,
    inputs={"cents": total},
    args={"customer": "Ada"},
    retry=Retry.fixed(3, delay="1s"),
)

if __name__ == "__main__":
    print(flow.run().raise_for_status()[sent].value)
