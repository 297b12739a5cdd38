"""The shop's bus. A worker imports this module by itself, so it sets Django up."""

import os
from dataclasses import dataclass

import django
from django.conf import settings
from django.db.backends.base.base import BaseDatabaseWrapper

from postroad import Bus, event

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
django.setup()

from shop.models import LoyaltyCard  # noqa: E402 (models need the set-up)

bus = Bus("shop", store=settings.POSTROAD_STORE)


@event("purchases.made", key="customer", id="purchase_id")
@dataclass
class PurchaseMade:
    purchase_id: int
    customer: str
    cents: int


@bus.handler
def award_points(purchase: PurchaseMade, db: BaseDatabaseWrapper) -> None:
    # Taking `db` makes the ORM's writes commit with the acknowledgement. The message's key prevents two
    # workers from updating one card at once.
    card, _ = LoyaltyCard.objects.get_or_create(customer=purchase.customer)
    card.points += purchase.cents // 100
    card.save()
