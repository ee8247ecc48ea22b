"""After: the same tasks as workflows."""

from dagexec import Param, Workflow
from shop import tasks

checkout = Workflow("checkout", mode="eager", params={"order_id": Param(int)})
products = checkout.add("products", tasks.products_of)
prices = checkout.add("price", tasks.price, for_each=products, item_as="product")
total = checkout.add("total", tasks.add_up, inputs={"amounts": prices})
paid = checkout.add("charge", tasks.charge, inputs={"amount": total})
checkout.add("receipt", tasks.send_receipt, needs=[paid], delay="1s")
checkout.add("mark-failed", tasks.mark_failed, needs=[paid], when="failure", undoes=[])

tidy = Workflow("tidy", schedule="0 3 * * *")
tidy.add("clear", tasks.clear_failed)
