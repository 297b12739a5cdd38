"""`Operations.erasure`."""

from postroad.operations.access import Access
from postroad.operations.erasure.run import Erased, Preview, Run
from postroad.operations.erasure.search import Search
from postroad.operations.erasure.subject import Subject
from postroad.operations.errors import Refused

DEFAULT_TIMEOUT = 30.0


class Erasure:
    """Removes one person's or tenant's data from the store, and all that was made from it.

    Both methods raise `Refused` if the subject is empty or invalid, and `NotFound` if it spares a
    subscription that does not exist.
    """

    def __init__(self, access: Access) -> None:
        self._access = access

    def preview(self, subject: Subject) -> Erased:
        """Count what `erase` would remove now. It changes nothing.

        Args:
            subject: Whose data.

        Returns:
            The counts.
        """
        return Preview(Search(self._access, subject)).run()

    def erase(self, subject: Subject, timeout: float = DEFAULT_TIMEOUT) -> Erased:
        """Erase for good, in small transactions. After an interruption, call it again.

        Unfinished messages end with the outcome `erased`. Ids stay, so a resend is still a duplicate.

        Args:
            subject: Whose data.
            timeout: How many seconds in all to wait for running handlers, and for blobs to be deleted.

        Returns:
            What was removed. The erasure is complete only if `remaining` is empty.

        Raises:
            Refused: `timeout` is negative.
        """
        if not timeout >= 0:
            raise Refused("the timeout is a number of seconds, from 0")
        return Run(Search(self._access, subject), timeout).run()
