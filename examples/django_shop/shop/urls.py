from django.urls import path

from shop import views

urlpatterns = [path("purchases", views.buy), path("cards/<customer>", views.show_card)]
