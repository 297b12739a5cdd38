"""The order in which middleware wraps a subscription's step."""

import sys

from postroad.core.runs.context import Context
from postroad.core.runs.scope import Scope
from postroad.drivers import registry
from postroad.worker import thread_locals
from postroad.worker.invoker import Invoker
from postroad.worker.middleware.application import ApplicationMiddleware
from postroad.worker.middleware.detours import Diverting, Filtering, is_filter
from postroad.worker.middleware.forks import ForkGuard
from postroad.worker.middleware.hop_limit import HopLimit
from postroad.worker.middleware.progress import ProgressReporting
from postroad.worker.middleware.read_ahead import StatePrefetch, WaitExpiry
from postroad.worker.middleware.thread_state import FreshThreadLocals
from postroad.worker.middleware.tracing import Tracing
from postroad.worker.middleware_protocol import Middleware, ProcessClaim, Screen, Step
from postroad.worker.runner import SubscriptionRunner
from postroad.worker.runtime import Runtime
from postroad.worker.transactions import TransactionStrategy


def pipeline(
    runtime: Runtime,
    runner: SubscriptionRunner,
    scope: Scope,
    invoker: Invoker,
    transactions: TransactionStrategy,
    commits: bool,
    process: ProcessClaim,
    screen: Screen,
) -> tuple[ProcessClaim, Screen, Step]:
    app, subscription = runtime.app, runner.subscription
    extended = (extension(app, runner, runtime.runners) for extension in app.extensions)
    layers: list[Middleware] = [layer for layer in extended if layer]  # outermost first
    if thread_locals.find():
        layers.append(FreshThreadLocals(invoker))
    if "sqlalchemy.orm" in sys.modules:
        from postroad.drivers.sqlalchemy_own_commits import watch_sessions

        watch_sessions()
    if registry.is_django_set_up():
        from postroad.worker.middleware.django import DjangoRequest

        layers.append(DjangoRequest(runtime, runner, invoker))
    if any(Context in each.injected.values() for each in runner.dependencies.functions):
        layers.append(ProgressReporting(runtime, commits))
    layers += [Diverting(runtime, runner), WaitExpiry(runtime), HopLimit(runtime), Tracing()]
    if subscription.keeps_state:
        layers.append(StatePrefetch(subscription, scope))
    if is_filter(subscription):
        layers.append(Filtering(runner))
    layers.append(transactions)
    step: Step = ForkGuard().around_step(subscription.step)
    if wrappers := runner.dependencies.wrappers:
        layers += map(ApplicationMiddleware, wrappers)
        step = transactions.around_handler(step)
    for layer in reversed(layers):
        process = layer.around_claim(process)
        screen, step = layer.around_screening(screen), layer.around_step(step)
    return process, screen, step
