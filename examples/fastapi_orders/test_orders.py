from fastapi.testclient import TestClient
from sqlalchemy import NullPool, create_engine

from examples.fastapi_orders.orders import app, bus, sessions


def test_the_first_order_gets_the_stock(harness):
    test = harness(bus)
    sessions.configure(bind=create_engine(test.url, poolclass=NullPool))
    with TestClient(app) as client:
        client.put("/stock/nut", params={"units": 5})
        ids = [client.post("/orders", json={"sku": "nut", "units": 3}).json()["id"] for _ in range(2)]

        def statuses():
            return [client.get(f"/orders/{id}").json()["status"] for id in ids]

        assert statuses() == ["placed", "placed"]
        test.drain()
        assert statuses() == ["reserved", "out of stock"]
        assert test.execute("select units from stock") == [(2,)]
