"""What goes into an archive, where, and under which name."""

import os
import re
import shutil
import tarfile

import pytest

from tests.projects import unpacked
from tsipkg.bundle.elf import read_elf
from tsipkg.bundle.manifest import open_bundle
from tsipkg.bundle.stage import archive_path
from tsipkg.errors import UsageError
from tsipkg.recipe.configuration import select
from tsipkg.recipe.project import open_project
from tsipkg.shipped_data import RECIPES


def shipped(packaged):
    return {path for path in packaged.manifest.files if not path.startswith(".install/")}


def test_a_prebuilt_program_brings_its_libraries_and_their_links(checkout, run):
    packaged = checkout.package()
    assert packaged.archive == checkout.root / "dist" / "app-1.0-x86_64.tar.gz"
    assert shipped(packaged) == {"app", "libmid.so", "libcore.so.1", "libcore.so.1.2.3"}
    assert packaged.manifest.programs == ("app",)
    assert open_bundle(packaged.archive) == packaged
    root = checkout.unpacked(packaged)
    shutil.rmtree(checkout.root)
    assert (root / "libcore.so.1").readlink().name == "libcore.so.1.2.3"
    assert run(root / "app") == "42\n"


def test_links_that_leave_their_folder_are_made_to_resolve(checkout, run):
    lib = checkout.root / "vendor" / "lib"
    (lib / "libcore.so.1").unlink()
    (lib / "libcore.so.1").symlink_to((lib / "libcore.so.1.2.3").rename(lib.parent / "core.so.9"))
    checkout.recipe("bundle: {files: [vendor/bin/app, vendor/lib/libcore.so]}")
    root = checkout.unpacked(checkout.package())
    shutil.rmtree(checkout.root)
    assert (root / "libcore.so").resolve() == root / "core.so.9"
    assert run(root / "app") == "42\n"


def test_a_library_listed_by_its_full_name_gets_its_soname_link(checkout):
    (checkout.root / "vendor/lib/libcore.so.1").unlink()
    checkout.recipe("bundle: {files: [vendor/bin/app, vendor/lib/libcore.so.1.2.3]}")
    assert checkout.package().manifest.files["libcore.so.1"].link == "libcore.so.1.2.3"


def test_only_origin_run_paths_ship(checkout, run):
    checkout.compiled(flags="'-Wl,-rpath,$OUT/lib::/opt/x'")
    script = (checkout.root / "build.sh").read_text()
    checkout.write("build.sh", f'OUT="$1"\n{script}')
    packaged = checkout.package()
    built = read_elf(checkout.select()[0].folder / "out/bin/app")
    assert "" in built.run_path and str(checkout.root) in built.run_path[0]
    root = checkout.unpacked(packaged)
    for name in ("app", "libmid.so", "libcore.so"):
        assert read_elf(root / name).run_path == ("$ORIGIN",)
    assert run(root / "app") == "42\n"


def test_symbols_go_to_an_archive_that_unpacks_over_the_bundle(checkout, tool, run):
    checkout.compiled()
    packaged = checkout.package()
    root = checkout.unpacked(packaged)
    assert not read_elf(root / "libcore.so").strippable
    nm, addr2line = (next(tool("gcc13").glob(f"bin/*-gnu-{name}")) for name in ("nm", "addr2line"))
    address = re.search(r"(?m)^(\w+) T core$", run(nm, "-D", root / "libcore.so"))[1]
    assert "core.c" not in run(addr2line, "-e", root / "libcore.so", address)
    unpacked(packaged.debug_archive, root.rename(root.with_name("app")).parent)
    assert "core.c:1" in run(addr2line, "-e", root.with_name("app") / "libcore.so", address)
    checkout.recipe("bundle: {files: [vendor/bin/app]}")
    assert not checkout.package().debug_archive.exists()


@pytest.mark.parametrize("declared", [False, True])
def test_compiler_libraries_are_bundled_or_declared(checkout, cc, run, declared):
    text = """#include <iostream>
    int main() { int n = 0;
    #pragma omp parallel num_threads(3) reduction(+:n)
    n++;
    std::cout << n; }"""
    cc(checkout.root / "omp", text, "-fopenmp", driver="g++")
    system = "targets: {posix: {system_libraries: [libgomp.so.*]}}" if declared else ""
    checkout.recipe(f"bundle: {{files: [omp]}}\n{system}")
    packaged = checkout.package()
    assert {"libstdc++.so.6", "libgcc_s.so.1"} <= shipped(packaged)
    assert ("libgomp.so.1" in shipped(packaged)) != declared
    if not declared:
        assert run(checkout.unpacked(packaged) / "omp") == "3"


@pytest.mark.parametrize(("layout", "program"), [("flat", "host"), ("service", "bin/host")])
def test_a_backend_lies_where_dlopen_looks(checkout, cc, run, layout, program):
    text = """#include <dlfcn.h>
    #include <stdio.h>
    int main(int n, char **v) { char path[4096]; sprintf(path, "%s/libmid.so", v[1]);
      if (!dlopen("libmid.so", RTLD_NOW)) return 1;
      printf("%d", ((int (*)(void))dlsym(dlopen(path, RTLD_NOW), "mid"))()); }"""
    cc(checkout.root / "host", text, "-ldl")
    checkout.recipe(f"bundle: {{layout: {layout}, files: [host, vendor/lib/libmid.so]}}")
    host = checkout.unpacked(checkout.package()) / program
    assert run(host, host.parent) == "42"


def test_a_service_stores_each_file_once(checkout, run):
    checkout.write("blobs/txe_add.blob", "add")
    checkout.write("blobs/txe_triton_add/txe_blob_0.blob", "triton")
    checkout.recipe(
        """
        bundle:
          layout: service
          files: [vendor/bin/app, blobs]
          service: {command: "app --port ${port}", port: 8080, environment: {V: "${version}"}}
        """,
        base="tsavorite",
    )
    packaged = checkout.package()
    manifest = packaged.manifest
    assert packaged.archive.name == "app-x86_64-release.tar.gz"
    assert (manifest.service.command, manifest.service.environment) == (
        "app --port 8080",
        {"V": "1.0"},
    )
    assert manifest.blob_kind == "sdk"
    assert [kernel.name for kernel in manifest.kernels] == ["txe_add", "txe_triton_add"]
    lookup = "/usr/src/app/ggml-tsi-kernel/posix-kernel/build-posix/txe_add/blobs"
    assert manifest.kernels[0].lookup == lookup
    with tarfile.open(packaged.archive) as tar:
        stored = [tar.extractfile(member).read() for member in tar if member.isreg()]
    assert len(stored) == len(set(stored))
    root = checkout.unpacked(packaged)
    assert (root / "bin/libmid.so").samefile(root / "lib/libmid.so")
    assert (root / "blobs/txe_add.blob").samefile(root / "tsi-ggml/blobs/txe_add.blob")
    assert "127.0.0.1:8080/" in (root / "README.md").read_text()
    assert run(root / "bin/app") == "42\n"


def test_a_recipe_named_ollama_yields_the_real_listing(checkout, cc, shared):
    base = cc(checkout.root / "libggml-base.so", "int base;", arch="aarch64")
    for name in ("cpu", "tsavorite"):
        link = [f"-L{base.parent}", "-lggml-base"]
        text = f"extern int base; int {name}(void) {{ return base; }}"
        cc(checkout.root / f"libggml-{name}.so", text, *link, arch="aarch64")
    cc(checkout.root / "ollama", "int main(void) { return 0; }", arch="aarch64")
    checkout.recipe(
        f"""
        blobs: {{kind: simulated, catalogue: "{RECIPES / "kernels.yaml"}"}}
        bundle: {{layout: service, files: [ollama, libggml-*.so]}}
        """,
        base="tsavorite",
        name="ollama",
    )
    packaged = checkout.package("fpga")
    with tarfile.open(packaged.archive) as tar:
        listed = {member.name + "/" * member.isdir() for member in tar}
    assert packaged.archive.name == "ollama-arm64-release.tar.gz"
    assert set((shared / "ollama-release-listing.txt").read_text().split()) <= listed


def test_places_globs_folders_and_targets(checkout, run):
    for name in ("LICENSE", "docs/a.md", "docs/deep/b é.md", "models/x.txt", "only-arm"):
        checkout.write(name, name)
    (checkout.root / "docs/index.md").symlink_to("a.md")
    checkout.recipe("""
        bundle:
          root: ${name}-${version}
          files:
            - LICENSE
            - {from: vendor/bin/app, to: tools/answer}
            - {from: vendor/lib/libmid.so, to: plugins/}
            - {from: "${source}/docs", to: share/doc}
            - {from: models/*.txt, to: data}
            - {from: only-arm, targets: [fpga]}
        """)
    packaged = checkout.package()
    assert packaged.manifest.root == "app-1.0"
    assert shipped(packaged) == {
        *("LICENSE", "tools/answer", "plugins/libmid.so", "libcore.so.1", "libcore.so.1.2.3"),
        *("share/doc/a.md", "share/doc/index.md", "share/doc/deep/b é.md", "data/x.txt"),
    }
    assert run(checkout.unpacked(packaged) / "tools/answer") == "42\n"


def test_the_manifest_carries_the_smoke_checks_without_this_machines_folders(checkout):
    checkout.recipe("""
        bundle: {files: [vendor/bin/app]}
        smoke: {checks: {a: {run: "app ${version} ${model} ${out}", matches: "^${version}$"}}}
        """)
    check = open_bundle(checkout.package(version="1+2").archive).manifest.smoke.checks["a"]
    assert (check.run, check.matches) == ("app 1+2 ${model} ${out}", r"^1\+2$")


def test_a_program_that_lost_its_mode_still_runs(checkout, run):
    (checkout.root / "vendor/bin/app").chmod(0o600)
    assert run(checkout.unpacked(checkout.package()) / "app") == "42\n"


def test_settings_replace_the_bases_and_ship_clean(checkout):
    name = "tsavorite-model-deployment.yaml"
    checkout.write(name, b"\xef\xbb\xbftxe_count: 4  \r\n\r\n# mine")
    checkout.recipe(f"bundle: {{files: [vendor/bin/app], settings: [{name}]}}", base="tsavorite")
    packaged = checkout.package()
    assert packaged.manifest.settings == (name,)
    root = checkout.unpacked(packaged)
    assert (root / name).read_bytes() == b"txe_count: 4\n\n# mine\n"
    assert os.access(root / "ggml.sh", os.X_OK)


@pytest.mark.parametrize(
    ("bundle", "message"),
    [
        ("{files: [vendor/bin/gone]}", "vendor/bin/gone, but there is no such file"),
        ("{files: ['vendor/*.nothing']}", "no such file"),
        ("{files: [dangling]}", "a link to nowhere"),
        ("{files: [{from: vendor/bin/app, to: ../app}]}", "leads out of the bundle"),
        ("{files: [vendor/bin/app, {from: tsipkg.yaml, to: app}]}", "two files would both be app"),
        ("{files: [vendor/bin/app, {from: tsipkg.yaml, to: app/}]}", "both a file and a folder"),
        ("{files: [{from: vendor/bin/app, targets: [fgpa]}]}", "Did you mean 'fpga'"),
        ("{files: [vendor/bin/app], root: a/b}", "cannot be called 'a/b'"),
        ("{files: [vendor/bin/app], service: {command: ap, port: 1}}", "starts with 'ap'"),
        ("{}", "would hold no program"),
    ],
)
def test_a_wrong_recipe_is_named_and_writes_nothing(checkout, bundle, message):
    (checkout.root / "dangling").symlink_to("nowhere")
    checkout.recipe(f"bundle: {bundle}")
    with pytest.raises(UsageError, match=message):
        checkout.package()
    assert not list(checkout.root.glob("dist/*"))


def test_every_build_of_the_shipped_recipes_has_its_own_name(tmp_path):
    def names(recipe, *switches):
        cells = select(open_project(recipe, tmp_path), (), ["all"], ["all"], switches, "2.0")
        return [archive_path(cell).name for cell in cells]

    flat, service = names("reference"), names("reference-service")
    assert {"tsi-ggml-2.0.tz", "tsi-ggml-2.0-posix.tz", "tsi-ggml-2.0-debug.tz"} <= set(flat)
    assert "reference-service-arm64-release.tar.gz" in service
    every = flat + service + names("reference", "coverage")
    assert len(set(every)) == len(every) == 72


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bundle: {names: {flat: app.tgz}}", "two builds would both be dist/app.tgz"),
        ("targets: {fpga: {arch: x86_64}}", "--target posix; and --target fpga"),
        ("modes: {a: {}, b: {}, b-c: {}}\nvariants: {x: {}, c: {}}", "--mode b --variant c"),
        ("bundle: {names: {flat: '../${target}.tgz'}}", "cannot be called"),
        ("bundle: {names: {flat: '${target}.zip'}}", "cannot be called"),
    ],
)
def test_a_shared_or_unusable_name_is_refused(checkout, text, message):
    checkout.recipe(text)
    with pytest.raises(UsageError, match=message):
        for cell in checkout.select(modes=["all"], variants=["all"]):
            archive_path(cell)
