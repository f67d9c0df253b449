"""After any edit, the incremental archive is the one that a clean build gives."""

import os
import random
import shutil

import pytest

from tests.projects import GREETER, ROOT, cold_cache, edit, tsipkg, write_tree

RECIPE = """
    extends: tsavorite
    name: edits
    version: 1.0
    source:
      upstream: {path: upstream}
      patch: fork.patch
    blobs: {kind: simulated, catalogue: kernels.yaml}
    defines: {EXTRA: 0}
    targets:
      fpga: null
      posix: {toolchain: gcc13}
    steps:
      native: {kind: cmake, ship: [greet]}
    bundle:
      files: [notes.txt]
"""
PATCH = """\
diff --git a/src/fork.c b/src/fork.c
new file mode 100644
--- /dev/null
+++ b/src/fork.c
@@ -0,0 +1 @@
+int forked(void) { return 0; }
"""


def sly(path, before, after, random):
    """Change the digit between two texts, keeping the file's size and mtime."""
    status, text = path.stat(), path.read_text()
    old = text.partition(before)[2][0]
    new = random.choice(sorted(set("123456789") - {old}))
    edit(path, before + old + after, before + new + after)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def toggle_file(project, _):
    spare = project / "upstream/src/spare.c"
    spare.unlink() if spare.exists() else spare.write_text("int spare(void) { return 2; }\n")


def toggle(name, one, other):
    def change(project, _):
        path = project / name
        edit(path, *((one, other) if other not in path.read_text() else (other, one)))

    return change


EDITS = {
    "source": lambda p, r: sly(p / "upstream/src/count.c", "return ", ";", r),
    "header": lambda p, r: sly(p / "upstream/include/words.h", "NUMBER ", "\n", r),
    "patch": lambda p, r: sly(p / "fork.patch", "return ", ";", r),
    "flag": lambda p, r: sly(p / "tsipkg.yaml", "EXTRA: ", "}", r),
    "data": lambda p, r: sly(p / "notes.txt", "note ", "\n", r),
    "file": toggle_file,
    "default": toggle("upstream/CMakeLists.txt", '"plain"', '"fancy"'),
    "blob": toggle("kernels.yaml", "\n  neg:", "\n  negate:"),
    "toolchain": toggle("tsipkg.yaml", "gcc13", "gcc8"),
}


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.full)])
def test_random_edits(tmp_path, seed):
    chance, project = random.Random(seed), tmp_path / "project"
    write_tree(project / "upstream", GREETER | {"src/count.c": "int count(void) { return 0; }\n"})
    write_tree(project, {"tsipkg.yaml": RECIPE, "fork.patch": PATCH, "notes.txt": "note 0\n"})
    shutil.copy(ROOT / "recipes/kernels.yaml", project)
    toggle_file(project, chance)
    warm = cold_cache(tmp_path / "warm")

    def archive(folder, cache):
        tsipkg(folder, "package", env=cache)
        return (folder / "dist/edits-1.0-posix.tz").read_bytes()

    names = list(EDITS) * seed
    chance.shuffle(names)
    last = archive(project, warm)
    for number, name in enumerate(names):
        EDITS[name](project, chance)
        clean = tmp_path / f"clean {number}"
        shutil.copytree(project, clean, ignore=shutil.ignore_patterns(".tsipkg", "dist"))
        incremental = archive(project, warm)
        assert incremental != last, name
        assert incremental == archive(clean, cold_cache(tmp_path / f"cold {number}")), name
        last = incremental
