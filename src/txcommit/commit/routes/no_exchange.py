"""Replaces a path on a volume that cannot be trusted to exchange: a backup, then a rename.

Recovery goes by what lies beside the slot, so inspecting and taking back are as for an exchange.
"""

import errno
from collections.abc import Sequence

from txcommit.commit.routes.exchange import Exchange
from txcommit.commit.routes.route import RENAMEABLE, Route, secure_slots
from txcommit.commit.step import BACKUP, MOVED_OUT
from txcommit.disk.barrier import Barrier
from txcommit.disk.fingerprint import Kind


class NoExchange(Exchange):
    exchanges = False
    _backed_up = False

    def check_before(self) -> None:
        if self._backed_up:  # The look afterwards is at the backup, and would miss a rename.
            self.check_original()
        else:
            super().check_before()

    def swap_in(self, routes: Sequence[Route]) -> str:
        if not self._renames_over():
            return self.move_out()
        if not self._backed_up:
            if self._is_plain() and self._displace():
                return MOVED_OUT
            self._back_up(routes[routes.index(self) :])
            if self.validated is not None:
                self.check_original()
        self.fs.replace(self.slot_folder(), self.slot, self.folder(), self.name)
        return BACKUP

    def _renames_over(self) -> bool:
        return {self.step.old.kind, self.step.new.kind} <= RENAMEABLE

    def _is_plain(self) -> bool:
        return self.step.old.kind is self.step.new.kind is Kind.FILE

    def _displace(self) -> bool:
        slots, folder = self.slot_folder(), self.folder()
        try:
            self.fs.displace(slots, self.slot, folder, self.name, self.slot + MOVED_OUT)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            return False
        return True

    def _back_up(self, routes: Sequence[Route]) -> None:
        """This original and all like it, at the cost of one barrier."""
        chosen = [
            each
            for each in routes
            if isinstance(each, NoExchange) and each._renames_over() and not each._backed_up
            # Links are backed up on their own: `displace` may yet serve the files.
            if self._is_plain() or not each._is_plain()
        ]
        for each in chosen:
            each.duplicate(BACKUP)
            each._backed_up = True
        secure_slots(Barrier.BACKUP, chosen, BACKUP)
