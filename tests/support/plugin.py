"""Installs a user's policy in a folder, for whoever has that folder on their path."""


def install_policy(folder, name, source):
    """`source` defines the class `Policy`."""
    (folder / f"{name}.py").write_text(source)
    metadata = folder / f"{name}-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[hire.policies]\n{name} = {name}:Policy\n")
