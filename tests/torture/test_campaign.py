"""A short campaign: every fault once on each store, and the three planted bugs, all in parallel."""

import subprocess
import sys

import pytest
from servers import Postgres

from tests.support.installed import installed
from torture import CHECKOUT
from torture.plants import PLANTS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the campaign runs on Linux")


@pytest.mark.timeout(600)
def test_a_short_campaign_finds_nothing_but_what_was_planted():
    installed(Postgres)
    options = "--setups sqlite postgres --messages 3000 --faults 14 --seconds 12"
    command = [sys.executable, "-m", "torture", *options.split()]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    lines = [line.strip("|").split("|") for line in done.stdout.splitlines()]
    rows = {name.strip(): [cell.strip().replace(",", "") for cell in cells] for name, *cells in lines}
    accepted, in_doubt, _, injected, *found = map(int, rows["all"][:9])
    assert accepted + in_doubt >= 3000
    assert injected >= 12
    assert found == [0] * 5
    assert [rows[plant][-1] for plant in PLANTS] == ["yes"] * 3
