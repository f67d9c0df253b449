"""What `package` refuses to ship."""

import subprocess

import msgspec
import pytest

from tsipkg.build import setup
from tsipkg.bundle.audit import find_text, folder_pattern
from tsipkg.errors import TsipkgError

EMPTY = "int main(void) { return 0; }"


def refusal(checkout, **choices):
    with pytest.raises(TsipkgError) as raised:
        checkout.package(**choices)
    assert raised.value.exit_code == 1 and raised.value.remedy
    assert not list(checkout.root.glob("dist/*"))
    return raised.value.cause


@pytest.fixture
def versioned(cc, tmp_path):
    """A library that defines `symbol@version`, and a program linked against it."""

    def make(program, soname, symbol, version):
        script = tmp_path / "versions"
        script.write_text(f"{version} {{ global: {symbol}; }};")
        flags = [f"-Wl,-soname,{soname}", f"-Wl,--version-script,{script}"]
        library = cc(tmp_path / version / soname, f"int {symbol}(void) {{ return 0; }}", *flags)
        cc(program, f"int {symbol}(void); int main(void) {{ return {symbol}(); }}", library)
        return library

    return make


def test_a_newer_glibc_is_refused_with_file_symbol_and_both_versions(checkout, versioned):
    versioned(checkout.root / "new", "libm.so.6", "newest_fmod", "GLIBC_2.38")
    checkout.recipe("bundle: {files: [new]}\ntargets: {posix: {glibc: 2.36}}")
    expected = "new needs newest_fmod@GLIBC_2.38 from libm.so.6, but the target has GLIBC_2.36"
    assert expected in refusal(checkout)
    checkout.recipe("bundle: {files: [new]}\ntargets: {posix: {glibc: 2.38}}")
    assert checkout.package().manifest.glibc == "2.38"


@pytest.mark.parametrize(
    ("version", "passes"),
    [("GLIBC_2.9", True), ("GLIBC_ABI_DT_RELR", False), ("GLIBC_PRIVATE", False)],
)
def test_versions_compare_as_numbers_and_some_have_none(checkout, versioned, version, passes):
    versioned(checkout.root / "new", "libm.so.6", "f", version)
    checkout.recipe("bundle: {files: [new]}")
    assert checkout.package() if passes else version in refusal(checkout)


@pytest.mark.parametrize(
    ("version", "has"), [("GLIBCXX_3.4.32", "3.4.25"), ("CXXABI_1.3.13", "1.3.11")]
)
def test_the_systems_cxx_runtime_has_a_floor_too(checkout, versioned, version, has):
    versioned(checkout.root / "new", "libstdc++.so.6", "f", version)
    family, number = version.split("_")
    system = "targets: {posix: {system_libraries: [libstdc++.so.6]}}"
    checkout.recipe(f"bundle: {{files: [new]}}\n{system}")
    assert f"but the target has {family}_{has}" in refusal(checkout)
    checkout.recipe(f"bundle: {{files: [new], symbol_versions: {{{family}: {number}}}}}\n{system}")
    assert checkout.package()


def test_a_bundled_library_must_have_the_version(checkout, versioned):
    old = versioned(checkout.root / "new", "libx.so.1", "f", "X_1.0")
    versioned(checkout.root / "new", "libx.so.1", "f", "X_2.0")
    checkout.recipe(f"bundle: {{files: [new, '{old}']}}")
    assert "f@X_2.0 from libx.so.1, but the bundled libx.so.1 has up to X_1.0" in refusal(checkout)


def test_a_fallback_compiler_raises_the_floor_and_says_so(checkout, versioned, monkeypatch):
    versioned(checkout.root / "new", "libm.so.6", "f", "GLIBC_2.34")
    checkout.recipe("bundle: {files: [new]}")
    resolve = setup.resolve_toolchain
    monkeypatch.setattr(
        setup, "resolve_toolchain", lambda *a: msgspec.structs.replace(resolve(*a), fallback=True)
    )
    manifest = checkout.package().manifest
    assert (manifest.glibc, manifest.toolchain.fallback) == ("2.34", True)
    assert "needs glibc 2.34, not the recipe's 2.28" in checkout.said


def test_one_x86_file_in_an_arm_bundle(checkout, cc):
    cc(checkout.root / "arm", EMPTY, arch="aarch64")
    checkout.recipe("bundle: {files: [arm, vendor/lib/libmid.so]}")
    lines = refusal(checkout, target="fpga").splitlines()[1:]
    assert lines == ["  libmid.so is built for x86_64, but the bundle is for aarch64"]


def test_a_library_that_is_nowhere(checkout):
    (checkout.root / "vendor/lib/libcore.so.1.2.3").unlink()
    assert "libmid.so needs libcore.so.1, which is neither" in refusal(checkout)


def test_a_file_that_is_cut_short(checkout):
    library = checkout.root / "vendor/lib/libmid.so"
    library.write_bytes(library.read_bytes()[:3000])
    checkout.recipe("bundle: {files: [vendor/lib/libmid.so]}")
    assert "libmid.so is no usable ELF file: it is cut short" in refusal(checkout)


def test_a_loader_of_the_build_machine(checkout, cc):
    cc(checkout.root / "odd", EMPTY, "-Wl,--dynamic-linker,/opt/gcc/ld.so")
    checkout.recipe("bundle: {files: [odd]}")
    assert "odd asks for the loader /opt/gcc/ld.so" in refusal(checkout)


def test_a_static_program_needs_nothing(checkout, cc):
    cc(checkout.root / "alone", "void _start(void) {}", "-static", "-nostdlib")
    checkout.recipe("bundle: {files: [alone]}")
    root = checkout.unpacked(checkout.package())
    assert (root / "alone").read_bytes() == (checkout.root / "alone").read_bytes()


def test_a_build_path_in_a_program(checkout):
    checkout.compiled()
    leaking = f'const char *core(void) {{ return "{checkout.root}/data"; }}'
    checkout.write("core.c", leaking)
    expected = f"libcore.so holds a path of the build machine: {checkout.root}/data"
    assert expected in refusal(checkout)
    checkout.compiled("{may_hold_paths: ['libcore.*']}")
    checkout.write("core.c", leaking)
    assert checkout.package()


def test_nothing_written_names_this_machine(checkout, tool):
    checkout.compiled("{layout: service}")
    packaged = checkout.package()
    texts = [path.read_bytes() for path in (packaged.manifest_file, packaged.sbom_file)]
    for archive in (packaged.archive, packaged.debug_archive):
        texts.append(
            subprocess.run(["gzip", "-dc", archive], capture_output=True, check=True).stdout
        )
    for folder in (checkout.root, tool("gcc13")):
        assert not any(bytes(folder) in text for text in texts)


@pytest.mark.parametrize(
    ("folder", "text", "found"),
    [
        ("/src", b"\0/src/a.c\0", "/src/a.c"),
        ("/src", b"\0/usr/src/a.c\0", ""),
        ("/home/a", b"\0/home/ann/a.c\0", ""),
        ("/home/a", b"cc -I/home/a/include -O2", "/home/a/include"),
        ("/home/é (1)", "=/home/é (1)\0".encode(), "/home/é (1)"),
    ],
)
def test_what_counts_as_a_path_in_a_folder(folder, text, found):
    assert find_text(text, [folder_pattern(folder)]) == found
