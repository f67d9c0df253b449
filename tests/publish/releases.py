"""Archives that have passed, and publishing them without a recipe."""

from tests.install.boards import pack
from tsipkg.publish.folder import publish_to_folder
from tsipkg.publish.release import gathered
from tsipkg.smoke.result import Result, write_result

RECIPE = """
    extends: linux
    name: demo
    version: 1
    bundle:
      names: {flat: "demo-${arch}.tz"}
"""


def smoked(packaged, **fields):
    passing = {"passed": True, "where": "hardware", "executed": ("demo-cli",)}
    write_result(packaged.archive, Result(sha256=packaged.sha256, **passing | fields))
    return packaged


def passed(dist, version="1", **options):
    return smoked(pack(dist, version, **options))


def to_folder(folder, *packaged, dry_run=False, **options):
    with gathered(packaged, **options) as release:
        return publish_to_folder(release, folder, dry_run)


def downloaded(project, **options):
    """As from a CI job: files in dist/, and no work folder."""
    packaged = passed(project / "dist", **options)
    name = packaged.archive.name
    for path in packaged.archive.parent.glob(f"{name}*"):
        path.rename(path.with_name(path.name.replace(name, f"demo-{packaged.manifest.arch}.tz")))
