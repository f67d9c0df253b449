"""A board in a scratch folder, and small bundles for it.

Its PATH holds only the listed tools, so the real systemctl and user tools are out of reach, and
TSI_SYSROOT keeps ggml.sh out of this machine's /etc and /usr.
"""

import hashlib
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tsipkg import files
from tsipkg.bundle.archive import write_archive
from tsipkg.bundle.manifest import (
    MANIFEST_FILE,
    Compiler,
    Kernel,
    Manifest,
    Packaged,
    encode_manifest,
)
from tsipkg.bundle.scripts import DEVICE_SETTINGS, bundle_scripts, write_installer
from tsipkg.recipe.schema.bundle import Service
from tsipkg.smoke import shells
from tsipkg.source.tree import SourceRecord
from tsipkg.tarball.contents import Entry

HERE = platform.machine()
ELSEWHERE = "aarch64" if HERE == "x86_64" else "x86_64"
COMMIT = "c0ffee" + "0" * 34
LOOKUP = "usr/src/demo/kernels"
SETTINGS = "# engines\ntxe_count: 1\nmulti_thread_enable: true\nuser_dram_size_gb: 8\n"
TOOLS = """awk cat cmp cp dd dirname grep gzip ln ls mkdir mktemp mv readlink rm rmdir sed sha256sum
sleep tar tr uname wc wget""".split()  # noqa: SIM905
STAND_INS = {
    "useradd": 'for user do :; done; echo "$user" >>"$BOARD/users"; echo "$*" >"$BOARD/useradd"',
    "id": 'grep -qxF "$2" "$BOARD/users" && echo 999',
    "chown": 'printf "%s\\n" "$@" >"$BOARD/chown"',
    "getent": '[ "$2" = video ]',
    # The real one would wait for every other test's writes.
    "sync": ":",
}
SERVER = """
import os, socket, sys
listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
while True:
    with listener.accept()[0] as client:
        client.recv(4096)
        said = repr((VERSION, sys.argv[1:], os.environ.get("GREETING"), os.getcwd()))
        client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + said.encode())
"""


def on_path(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH, and conda-forge lacks it")


def free_port():
    return shells.free_port(None)


def ask(port, path="/"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", timeout=20) as reply:
        return reply.read().decode()


def snapshot(folder):
    """Every file and link under `folder`."""
    return {
        str(path.relative_to(folder)): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


class Board:
    def __init__(self, folder, shell="sh", prefix="prefix"):
        self.folder, self.prefix, self.bin = folder, folder / prefix, folder / "tools"
        self.sysroot = folder / "sysroot"
        for made in (self.bin, folder / "systemd", self.sysroot / "etc/taos"):
            made.mkdir(parents=True)
        (folder / "users").touch()
        (self.bin / "sh").symlink_to(on_path(shell))
        for name in TOOLS if shell == "busybox" else [*TOOLS, "curl", "getconf"]:
            if real := shutil.which("busybox" if shell == "busybox" else name):
                (self.bin / name).symlink_to(real)
        for name, body in STAND_INS.items():
            self.stand_in(name, body)
        program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("systemctl.py"))]
        self.stand_in("systemctl", f'exec {shlex.join(program)} "$@"')
        self.env = {
            "PATH": str(self.bin),
            "HOME": str(folder),
            "BOARD": str(folder),
            "TSI_SYSROOT": str(self.sysroot),
            "SERVICE_PATH": f"{Path(sys.executable).parent}:{self.bin}",
        }

    def stand_in(self, name, body):
        (self.bin / name).unlink(missing_ok=True)
        files.write(self.bin / name, f"#!/bin/sh\n{body}\n", 0o755)

    def start(self, *argv, cwd=None, **env):
        return subprocess.Popen(
            [self.bin / "sh", *argv],
            env=self.env | env,
            cwd=cwd or self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def sh(self, *argv, status=0, **options):
        with self.start(*argv, **options) as shell:
            said = shell.communicate(timeout=300)[0]
        assert shell.returncode == status, said
        return said

    def install(self, installer, *options, **more):
        return self.sh(installer, "--prefix", self.prefix, *options, **more)

    def run(self, program, *arguments):
        return self.sh("-c", '"$@"', "-", self.prefix / "bin" / program, *arguments).strip()

    def switch_off(self):
        for pid in (self.folder / "systemd").glob("*.pid"):
            with suppress(ProcessLookupError, ValueError):
                os.killpg(int(pid.read_text()), signal.SIGKILL)


def pack(dist, version="1", *, name="demo", more=(), settings=SETTINGS, kernels=("add",), **fields):
    """A flat bundle in `dist`. Its program prints the version of itself and of its library."""
    arch, flavour = fields.setdefault("arch", HERE), fields.get("flavour", "")
    program = (
        f'#!/bin/sh\nhere=$(readlink -f "$0")\necho {version} $(cat "${{here%/*}}/libdemo.so")'
    )
    contents = {
        "demo-cli": program,
        "libdemo.so.1": version,
        DEVICE_SETTINGS: settings,
        **{f"blobs/txe_{kernel}.blob": f"{kernel} {version}" for kernel in kernels},
        **dict(more),
    }
    manifest = Manifest(
        **{
            "name": name,
            "version": version,
            "target": "posix",
            "cpu": "any",
            "glibc": "2.17",
            "root": name,
            "programs": tuple(p for p, text in contents.items() if text.startswith("#!")),
            "library_folders": (".",),
            "blob_kind": "sdk",
            "kernels": tuple(
                Kernel(name=k, blobs=(f"blobs/txe_{k}.blob",), lookup=f"/{LOOKUP}/txe_{k}/blobs")
                for k in kernels
            ),
            "settings": (DEVICE_SETTINGS,),
            "setup_script": "ggml.sh",
            "source": SourceRecord(commit=COMMIT),
            "toolchain": Compiler(profile="gcc13", origin="locked"),
        }
        | fields
    )
    contents = bundle_scripts(manifest) | contents
    contents[MANIFEST_FILE] = encode_manifest(manifest).decode()
    data = {path: text.encode() for path, text in contents.items()}
    entries = {
        path: Entry(hashlib.sha256(content).hexdigest(), len(content), content.startswith(b"#!"))
        for path, content in data.items()
    } | {"libdemo.so": Entry(link="libdemo.so.1")}
    archive = dist / f"{name}-{version}{'' if arch == HERE else f'-{arch}'}{flavour}.tz"
    dist.mkdir(parents=True, exist_ok=True)
    sha256 = write_archive(archive, manifest.root, entries, data.__getitem__, first=MANIFEST_FILE)
    packaged = Packaged(archive, sha256, manifest)
    packaged.manifest_file.write_bytes(data[MANIFEST_FILE])
    packaged.sbom_file.write_text("{}")
    return packaged


def installer_of(folder, version="1", **options):
    return write_installer(
        [pack(folder / f"dist-{version}", version, **options)], folder / f"dist-{version}"
    )


def serving(port, version="1", code=SERVER, command="demo-server", **environment):
    """Options for `pack` that add a server, which answers with its version."""
    server = f"#!/usr/bin/env -S {sys.executable} -I -S\nVERSION = {version!r}\n{code}"
    service = Service(command=command, port=port, environment={"PORT": str(port), **environment})
    return {"version": version, "more": {"demo-server": server}, "service": service}
