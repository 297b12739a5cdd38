"""The fuzz targets' seeds, so that a change to a parser's interface cannot leave its target behind."""

import pytest

from fuzz.catalogue import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_each_seed_is_accepted(name):
    target = TARGETS[name]
    with target.context():
        assert [seed for seed in target.seeds() if not target.read(seed)] == []
