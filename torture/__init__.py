"""A seeded fault-injection campaign against real processes and servers. See docs/torture.md."""

import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]

sys.path.append(str(CHECKOUT / "scripts"))  # for `servers`
