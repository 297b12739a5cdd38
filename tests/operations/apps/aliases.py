"""A key and an id whose fields have one-way aliases."""

from pydantic import AliasPath, BaseModel, Field

from postroad import Bus, Reject, command


@command("charge", key=("account", "branch"), id="number")
class Charge(BaseModel):
    number: str = Field(serialization_alias="No")
    account: str = Field(validation_alias="Acct")
    branch: int = Field(1, validation_alias=AliasPath("bank", "branch"))


bus = Bus("b")


@bus.handler
def charge(message: Charge) -> None:
    raise Reject("closed")
