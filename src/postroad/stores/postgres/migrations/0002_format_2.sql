-- The routines are created anew after every migration. Format 1's `claim` and `settle` took other
-- parameters, so they stay beside the new ones, and a worker that is still running can finish.

-- The bus and name that a renamed subscription began with. Its idempotency keys are made of them.
alter table postroad.subscription add first_bus text, add first_name text;
