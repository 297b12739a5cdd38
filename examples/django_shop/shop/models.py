from django.db import models


class Purchase(models.Model):
    customer = models.CharField(max_length=100)
    cents = models.PositiveIntegerField()


class LoyaltyCard(models.Model):
    customer = models.CharField(max_length=100, primary_key=True)
    points = models.PositiveIntegerField(default=0)
