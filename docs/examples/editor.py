"""Save, Save All, and the prompt for a file that changed on disk."""

from dataclasses import dataclass
from pathlib import Path

import txcommit


@dataclass
class Buffer:
    path: Path
    text: str = ""
    version: object = txcommit.ABSENT

    def load(self):
        try:
            document = txcommit.read(self.path)
        except txcommit.NotFound:
            self.text, self.version = "", txcommit.ABSENT
        else:
            self.text, self.version = document.text, document.version
        return self


def changed_on_disk(buffer, ask):
    """`ask` answers "overwrite", "reload" or "cancel". False for a cancel."""
    on_disk = Buffer(buffer.path).load()
    if on_disk.version == buffer.version:
        return True
    answer = ask(buffer, on_disk.text)
    if answer == "reload":
        buffer.text = on_disk.text
    if answer != "cancel":
        # Only the version that the user was shown may be overwritten.
        buffer.version = on_disk.version
    return answer != "cancel"


def save(buffer, ask):
    while True:
        try:
            buffer.version = txcommit.save(buffer.path, buffer.text, expected=buffer.version)
            return True
        except txcommit.Conflict as error:
            if error.preserved:  # Somebody wrote in the same instant: tell the user where it is.
                raise
            if not changed_on_disk(buffer, ask):
                return False


def save_all(project, buffers, ask):
    while True:
        try:
            with txcommit.transaction(project) as tx:
                for buffer in buffers:
                    tx.write(buffer.path, buffer.text, expected=buffer.version)
                versions = [tx.read(buffer.path).version for buffer in buffers]
        except txcommit.Conflict as error:
            if error.preserved:
                raise
            if not all(changed_on_disk(buffer, ask) for buffer in buffers):
                return False
        else:
            for buffer, version in zip(buffers, versions, strict=True):
                buffer.version = version
            return True
