from django.db import transaction
from django.http import HttpResponse
from django.urls import path

from library.handlers import Write
from library.models import Note, note
from postroad.django import bus


@transaction.atomic
def read_then_write(request, text):
    Note.objects.exists()
    note(f"view {text}")
    id = bus.send(Write(text))
    transaction.set_rollback(text == "undone")
    return HttpResponse(id)


async def send_async(request, text):
    return HttpResponse(await bus.asend(Write(text)))


urlpatterns = [path("sync/<text>", read_then_write), path("async/<text>", send_async)]
