"""Each function takes a project, and returns an action that commits one round of changes."""

import os

from atomicwrites import atomic_write

import txcommit
from txcommit.fs import native


def atomicwrites_loop(project):
    def commit():
        for path, data in zip(project.paths, project.next_contents(), strict=True):
            with atomic_write(path, mode="wb", overwrite=True) as file:
                file.write(data)

    return commit


def _stage(project, tx):
    for name, data in zip(project.names, project.next_contents(), strict=True):
        tx.write(name, data)
    return tx


def state_dir(project):
    """On the project's own file system, so that history is paid for there."""
    return project.root.with_name(project.root.name + "-state")


def host(project, keyed=False):
    workspace = txcommit.Host([project.root], state_dir=state_dir(project)).open(project.root)

    def commit():
        _stage(project, workspace.begin()).commit(key=str(project.round) if keyed else None)

    return commit


def host_with_keys(project):
    return host(project, keyed=True)


def transaction(project):
    state = state_dir(project)
    return lambda: _stage(project, txcommit.transaction(project.root, state_dir=state)).commit()


def save(project):
    (path,), state = project.paths, state_dir(project)
    return lambda: txcommit.save(path, project.next_contents()[0], state_dir=state)


def system_calls(project):
    """The floor: the calls that make a commit durable, with no check, record or history."""
    fs = native()
    (project.root / "slots").mkdir()
    slots = fs.open_path(str(project.root / "slots"))
    journal = fs.create_file(slots, "journal", 0o600)
    fs.write(journal, bytes(4096))
    targets = [os.path.split(path) for path in project.paths]
    folders = {parent: fs.open_path(parent) for parent, _ in targets}
    names = [str(number) for number in range(len(targets))]
    several = len(names) > 1

    def written():
        for name, data in zip(names, project.next_contents(), strict=True):
            file = fs.create_file(slots, name, 0o644)
            fs.write(file, data)
            fs.close(file)
        yield from (fs.open_file(slots, name) for name in names)
        if several:
            fs.write(journal, b"intent")
            yield from (os.dup(journal), os.dup(slots))

    def commit():
        fs.sync(written())
        for name, (parent, target) in zip(names, targets, strict=True):
            fs.exchange(slots, name, folders[parent], target)
        fs.sync(os.dup(folder) for folder in folders.values())
        if several:
            fs.write(journal, b"commit")
            fs.sync_data(journal)
        remaining = iter(names)

        def remove():
            for name in remaining:
                fs.remove(slots, name)

        fs.side_by_side(remove, remove) if several else remove()

    return commit


def vsh(project):
    from vsh import RunMode, RunRequest, Runtime

    runtime = Runtime.open(project.root, data_directory=state_dir(project))

    def commit():
        # The shared body is sent once, which spares vsh parsing it for every file.
        contents = [data.decode().split("\n", 1) for data in project.next_contents()]
        heads = [(name, head) for name, (head, _) in zip(project.names, contents, strict=True)]
        program = (
            f"from pathlib import Path\nbody = {contents[0][1]!r}\nfor name, head in {heads!r}:\n"
            "    Path('/workspace/' + name).write_text(head + '\\n' + body)\n"
        )
        runtime.run(RunRequest(program, mode=RunMode.AUTO))

    return commit
