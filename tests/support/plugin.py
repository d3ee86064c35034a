"""Installs a user's plug-in in a folder, for whoever has that folder on their path."""

import shutil
import subprocess
import sys


def unpacked_wheel(project, scratch):
    """Builds the project offline, and returns the folder that an installer would leave behind."""
    source = shutil.copytree(project, scratch / "source")
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    (wheel,) = source.glob("dist/*.whl")
    shutil.unpack_archive(wheel, scratch / "site", "zip")
    return scratch / "site"


def install_policy(folder, name, source):
    """`source` defines the class `Policy`."""
    (folder / f"{name}.py").write_text(source)
    metadata = folder / f"{name}-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[hire.policies]\n{name} = {name}:Policy\n")
