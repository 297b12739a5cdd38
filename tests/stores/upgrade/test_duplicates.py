"""What the released code accepted is a duplicate when it comes again after the upgrade."""

import pytest

from tests.support.records import unfinished

APP = "tests.stores.upgrade.repeated"


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_sends_files_and_posts_keep_their_identities(old, project):
    def send_everything(**env):
        for arguments in (
            [APP],
            ["postroad", "send", f"{APP}:bus", "lines", "tuesday.csv"],
            ["postroad", "run", f"{APP}:bus", "--until-idle"],
        ):
            done = old.python(*arguments, **env)
            assert done.returncode == 0, done.stderr
        assert not (project.folder / "inbox/monday.csv").exists()
        return project.query("select channel, id, key, body from postroad.message order by seq")

    accepted = send_everything()
    assert len(accepted) == 13
    assert send_everything(PYTHONPATH=project.env["PYTHONPATH"]) == accepted
    assert unfinished(project) == []
