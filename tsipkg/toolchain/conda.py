"""The process that talks to conda-forge: a JSON request on stdin, `> JSON` lines on stdout."""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import rattler
from rattler.package import BuildString

# Locked packages must run on hosts as old as the oldest target.
HOST = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}


def say(value: object) -> None:
    os.write(sys.stdout.fileno(), f"> {json.dumps(value)}\n".encode())


class Reporter(rattler.InstallerReporter):
    """Counts a package once when it is downloaded and once when it is linked."""

    def __init__(self, packages: int) -> None:
        self.done, self.total = 0, 2 * packages

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        self.step("downloading")

    def on_link_complete(self, index: int) -> None:
        self.step("linking")

    def step(self, doing: str) -> None:
        self.done += 1
        say([self.done, self.total, doing])


async def solve(request: dict[str, Any], channel: rattler.Channel) -> None:
    build = BuildString("0")
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), build)
        for name, version in HOST.items()
    ]
    with tempfile.TemporaryDirectory() as scratch:
        records = await rattler.solve(
            [channel],
            request["solve"],
            gateway=rattler.Gateway(cache_dir=Path(scratch)),
            platforms=[request["platform"], "noarch"],
            virtual_packages=virtual,
        )
    say(
        [
            {
                "name": record.name.normalized,
                "version": str(record.version),
                "build": str(record.build),
                "subdir": record.subdir,
                "extension": "conda" if record.file_name.endswith(".conda") else "tar.bz2",
                "sha256": (record.sha256 or b"").hex(),
                "license": record.license or "",
            }
            for record in sorted(records, key=lambda record: record.name.normalized)
        ]
    )


async def install(request: dict[str, Any], channel: rattler.Channel) -> None:
    records = []
    for package in request["install"]:
        file = "{name}-{version}-{build}.{extension}".format_map(package)
        record = rattler.PackageRecord(
            package["name"],
            package["version"],
            BuildString(package["build"]),
            0,
            package["subdir"],
            sha256=bytes.fromhex(package["sha256"]),
        )
        url = f"{channel.base_url}{package['subdir']}/{file}"
        records.append(rattler.RepoDataRecord(record, file, url, channel.base_url))
    # Each prefix unpacks its own downloads, so damage to one never spreads to the next.
    downloads = Path(request["prefix"], ".downloads")
    await rattler.install(
        records,
        request["prefix"],
        cache_dir=downloads,
        platform=rattler.Subdir(request["platform"]),
        execute_link_scripts=False,
        show_progress=False,
        reporter=Reporter(len(records)),  # type: ignore[abstract]
    )
    shutil.rmtree(downloads)


if __name__ == "__main__":
    try:
        asked = json.load(sys.stdin)
        job = solve if "solve" in asked else install
        asyncio.run(job(asked, rattler.Channel(asked["channel"])))
    except Exception as error:  # rattler's exceptions share no base class
        print(error, flush=True)
        os._exit(1)
    os._exit(0)  # without waiting for rattler's threads
