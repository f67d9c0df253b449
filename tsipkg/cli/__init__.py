"""Tasks and terminal output. A project's `tasks.py` says `from tsipkg.cli import namespace`."""

import importlib
import pkgutil

from invoke.collection import Collection
from invoke.program import Program

from tsipkg.cli import tasks, usage

usage.keep_bytecode()
Program.parse_tasks = usage.parse_tasks  # type: ignore[method-assign]

namespace = Collection()
for _found in pkgutil.iter_modules(tasks.__path__):
    _module = importlib.import_module(f"{tasks.__name__}.{_found.name}")
    for _task in Collection.from_module(_module).tasks.values():
        namespace.add_task(_task)
