"""Archives put together by hand, so that they may hold what the audit would refuse."""

import functools
import hashlib
import io
import subprocess
import tarfile
import time
from pathlib import Path

import msgspec
import pytest

from tsipkg.bundle.manifest import MANIFEST_FILE, Compiler, Manifest, encode_manifest, open_bundle
from tsipkg.recipe.schema.smoke import Smoke
from tsipkg.source.tree import SourceRecord
from tsipkg.tarball.contents import Entry

GLIBC = ("ld-linux-*.so.*", "libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0")
PLUGIN = "int plugin(void) { return 7; }\n"
PROBE = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#define ON(word) if (argc > 1 && !strcmp(argv[1], word))

/* Two children, one of which leaves the process group and the folder. All three note their id. */
static void family(const char *file) {
    int role = fork() ? (fork() ? 0 : 1) : 2;
    if (role == 2 && (setsid() < 0 || chdir("/"))) abort();
    FILE *ids = fopen(file, "a");
    fprintf(ids, "%d\n", getpid());
    fclose(ids);
    if (role) for (;;) pause();
    usleep(200000);
}

int main(int argc, char **argv) {
    char self[4096] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0) abort();
    ON("self") puts(self);
    ON("echo") for (int i = 2; i < argc; i++) printf("[%s]", argv[i]);
    ON("env") printf("[%s]", getenv(argv[2]) ? getenv(argv[2]) : "unset");
    ON("stdin") printf("%d", getchar());
    ON("copy") fputs(fgets(self, 99, fopen(argv[2], "r")), fopen(argv[3], "w"));
    ON("exit") return fputs("leaving", stderr), atoi(argv[2]);
    ON("abort") abort();
    ON("open") puts(dlopen(argv[2], RTLD_NOW) ? "opened" : "going on without it");
    ON("again") return execl(self, self, "echo", "child", NULL);
    ON("leave") family(argv[2]);
    ON("spin") for (family(argv[2]);;) fputs("> ", stdout);
    ON("hang") for (family(argv[2]);;) pause();
#ifdef __aarch64__
    ON("newer") __asm__(".arch armv8.2-a+dotprod\nsdot v0.4s, v0.16b, v0.16b");
#endif
}
"""


@pytest.fixture(scope="session")
def compiled(tool, tmp_path_factory):
    """`compiled(text, *flags, arch=...)` is the file that the locked C compiler makes of it."""

    @functools.cache
    def make(text, *flags, arch="x86_64"):
        prefix = tool("gcc13" if arch == "x86_64" else "arm-gcc14")
        made = tmp_path_factory.mktemp("compiled") / "a.out"
        argv = [next(prefix.glob("bin/*-linux-gnu-gcc")), "-w", "-fPIC", "-x", "c", "-", "-xnone"]
        argv += ["-o", made, "-ldl", "-Wl,-rpath,$ORIGIN", *flags]
        subprocess.run(argv, input=text.encode(), check=True)
        return made

    return make


def pack(folder, content, smoke=None, arch="x86_64", **facts):
    """`content` maps paths to files, or to text. Those with no dot in their name are programs."""
    data = {
        name: item.read_bytes() if isinstance(item, Path) else item.encode()
        for name, item in content.items()
    }
    runnable = [name for name in data if "." not in name]
    usual = {"programs": tuple(runnable), "system_libraries": GLIBC}
    manifest = Manifest(
        name="app",
        version="1",
        target="posix" if arch == "x86_64" else "fpga",
        arch=arch,
        cpu="armv8-a",
        emulated_cpu="cortex-a53",
        glibc="2.28",
        root="app",
        smoke=msgspec.convert(smoke or {}, Smoke),
        source=SourceRecord(),
        toolchain=Compiler(profile="gcc13", origin="locked"),
        files={
            name: Entry(hashlib.sha256(body).hexdigest(), len(body), name in runnable)
            for name, body in data.items()
        },
        **usual | facts,
    )
    archive = folder / "app.tar.gz"
    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        for name, body in {MANIFEST_FILE: encode_manifest(manifest), **data}.items():
            member = tarfile.TarInfo(f"app/{name}")
            member.size, member.mode = len(body), 0o755 if name in runnable else 0o644
            tar.addfile(member, io.BytesIO(body))
    return open_bundle(archive)


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def alive(ids_file):
    """Those of the processes that noted their id there which are still running."""

    def running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except (FileNotFoundError, ProcessLookupError):
            return False

    ids = ids_file.read_text().split()
    assert len(ids) == 3
    return list(filter(running, ids))
