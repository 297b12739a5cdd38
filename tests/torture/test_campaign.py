"""A short campaign with every fault once on each store, and each planted bug."""

import subprocess
import sys

import pytest
from servers import Postgres

from tests.support.installed import installed
from torture import CHECKOUT
from torture.checker import FINDINGS
from torture.plants import PLANTS

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the campaign runs on Linux"),
    pytest.mark.timeout(900),
]


def campaign(options):
    """The rows of its summary, by their first cell. Of two rows with the same one, the later counts."""
    installed(Postgres)
    command = [sys.executable, "-m", "torture", *options.split()]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = [line.strip("|").split("|") for line in done.stdout.splitlines()]
    return {name.strip(): [cell.strip().replace(",", "") for cell in cells] for name, *cells in lines}


def test_a_short_campaign_finds_nothing():
    rows = campaign("--setups sqlite postgres --plants --messages 1500 --faults 24 --seconds 40")
    load = dict(zip(rows["Set-up"], rows["all"], strict=True))
    assert int(load["Accepted"]) + int(load["In doubt"]) >= 1500
    assert int(load["Faults"]) >= 20
    assert rows["sqlite"] == rows["postgres"] == ["0"] * len(FINDINGS)


def test_each_planted_bug_is_caught():
    rows = campaign("--setups")
    assert {plant: rows[plant][-1] for plant in PLANTS} == dict.fromkeys(PLANTS, "yes")
