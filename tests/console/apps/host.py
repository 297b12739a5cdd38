"""An application with users of its own, in which the console is mounted."""

from starlette.applications import Starlette
from starlette.routing import Mount

from postroad.console import Console, Operator

USERS = {"secret-of-ann": Operator("Ann", may_act=True), "secret-of-vic": Operator("Vic")}


async def user(request):
    return USERS.get(request.cookies.get("login"))


app = Starlette(routes=[Mount("/ops", Console(user=user))])
