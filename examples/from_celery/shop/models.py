from django.db import models


class Order(models.Model):
    products = models.JSONField()
    total = models.DecimalField(max_digits=8, decimal_places=2, null=True)
    state = models.CharField(max_length=10, default="new")
