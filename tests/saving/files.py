"""Taking a saved file apart and putting it together, with NumPy and the standard library alone."""

import io
import json
import zipfile

import numpy as np


def unpack(path):
    """Return the document, with its arrays in place."""
    with np.load(path, allow_pickle=False) as members:
        return json.loads(
            members["model.json"], object_hook=lambda o: members[o["npy"]] if "npy" in o else o
        )


def pack(path, document):
    """Write a document with correct checksums, whatever it holds."""
    with zipfile.ZipFile(path, "w") as archive:

        def store(array):
            name, data = f"{len(archive.namelist())}.npy", io.BytesIO()
            np.save(data, np.array(array, order="C"))
            archive.writestr(name, data.getvalue())
            return {"npy": name}

        archive.writestr("model.json", json.dumps(document, default=store))
    return path


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    """Pass each member's name and bytes through `change`."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, change(name, data))
