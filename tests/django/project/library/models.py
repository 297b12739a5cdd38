from django.db import models


class Note(models.Model):
    text = models.CharField(max_length=100)


def note(text):
    return Note.objects.create(text=text)


def notes():
    return list(Note.objects.order_by("pk").values_list("text", flat=True))
