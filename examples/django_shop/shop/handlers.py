from dataclasses import dataclass

from django.db.backends.base.base import BaseDatabaseWrapper

from postroad import event
from postroad.django import bus
from shop.models import LoyaltyCard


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
