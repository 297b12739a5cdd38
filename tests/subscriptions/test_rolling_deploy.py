from postroad.supervisor import rolling_deploy
from tests.subscriptions.messages import Closed, Opened, collect
from tests.support.database import query


def test_old_code_that_restarts_leaves_new_routes_until_the_new_code_has_gone(
    new_bus, store_url, monkeypatch
):
    def deliveries_after(message):
        old.send(message)
        return query(store_url, "select count(*) from postroad.delivery")[0][0]

    monkeypatch.setattr(rolling_deploy, "_GONE_AFTER", -1)
    new, old = new_bus("shop"), new_bus("shop")
    collect(new, "audit", Opened | Closed)
    collect(old, "audit", Opened)
    new.application().start()
    new.store.presence.join(1, "shop", 1)
    rolling_deploy.RollingDeploy(new.application()).follow({1})

    old.application().start()
    old.store.presence.join(2, "shop", 2)
    deploy = rolling_deploy.RollingDeploy(old.application())
    for _ in range(2):
        deploy.follow({2})
    assert deliveries_after(Closed("a", 1)) == 1

    new.store.workers.take_over(1, None)
    deploy.follow({2})
    assert deliveries_after(Closed("a", 2)) == 0
    assert [outcome for (outcome,) in query(store_url, "select outcome from postroad.outcome")] == [
        "filtered"
    ]
    assert deliveries_after(Opened("a", 3)) == 1
    old.store.workers.take_over(2, None)
