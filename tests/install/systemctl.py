"""A stand-in for systemctl that really starts a unit's command, though as the user who runs it.

It keeps its state in $BOARD. Like systemd, it knows a unit outside its own folder only once that
is enabled by path, and sees an edit only after daemon-reload.
"""

import os
import re
import signal
import sys
import time
from pathlib import Path

STATE = Path(os.environ["BOARD"]) / "systemd"


def words(value):
    found = re.findall(r'"((?:\\.|[^"\\])*)"|(\S+)', value.replace("%%", "%"))
    return [re.sub(r"\\(.)", r"\1", quoted or plain) for quoted, plain in found]


def main_pid(name):
    try:
        pid = int((STATE / f"{name}.pid").read_text())
        return 0 if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z" else pid
    except (OSError, ValueError):
        return 0


def reload():
    for unit in STATE.glob("*.service"):
        if unit.exists():
            (STATE / f"{unit.name}.loaded").write_text(unit.read_text())


def start(name):
    lines = re.findall(r"(?m)^(\w+)=(.*?)\s*$", (STATE / f"{name}.loaded").read_text())
    env = {"PATH": os.environ["SERVICE_PATH"]}
    env |= [word.split("=", 1) for k, v in lines if k == "Environment" for word in words(v)]
    argv = [
        re.sub(r"\$(\$|\{\w+\})", lambda m: "$" if m[1] == "$" else env.get(m[1][1:-1], ""), word)
        for word in words(dict(lines)["ExecStart"])
    ]
    log = (os.POSIX_SPAWN_OPEN, 1, STATE / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    actions = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (*log, 0o644),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    pid = os.posix_spawn(argv[0], argv, env, file_actions=actions, setsid=True)
    (STATE / f"{name}.pid").write_text(str(pid))


def stop(name):
    if pid := main_pid(name):
        os.killpg(pid, signal.SIGKILL)
    while main_pid(name):
        time.sleep(0.01)
    (STATE / f"{name}.pid").unlink(missing_ok=True)


def main(verb, *rest):
    unit = Path(rest[-1] if rest else "")
    name, known = unit.name, (STATE / unit.name).exists()
    if verb == "daemon-reload":
        reload()
    elif verb == "show":
        values = {"MainPID": main_pid(name), "FragmentPath": STATE / name if known else ""}
        print(f"{rest[0]}={values[rest[0]]}")
    elif verb == "enable" and unit.is_absolute() and not known:
        (STATE / name).symlink_to(unit)
        reload()
    elif not known:
        sys.exit(f"Unit {name} not found.")
    elif verb == "disable":
        (STATE / name).unlink()
    elif verb == "start":
        main_pid(name) or start(name)
    elif verb == "stop":
        stop(name)
    elif verb == "status":
        print((STATE / f"{name}.log").read_text())
    elif verb not in ("enable", "reset-failed"):
        sys.exit(f"Unknown command verb {verb}.")


main(*(word for word in sys.argv[1:] if not word.startswith("-")))
