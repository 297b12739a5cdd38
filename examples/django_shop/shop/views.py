from django.db import transaction
from django.forms import modelform_factory
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_POST

from postroad.django import bus
from shop.handlers import PurchaseMade
from shop.models import LoyaltyCard, Purchase

PurchaseForm = modelform_factory(Purchase, fields=["customer", "cents"])


@require_POST
def buy(request: HttpRequest) -> JsonResponse:
    form = PurchaseForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    with transaction.atomic():
        purchase = form.save()
        bus.send(PurchaseMade(purchase.pk, purchase.customer, purchase.cents))
    return JsonResponse({"id": purchase.pk}, status=201)


def show_card(request: HttpRequest, customer: str) -> JsonResponse:
    return JsonResponse({"points": get_object_or_404(LoyaltyCard, customer=customer).points})
