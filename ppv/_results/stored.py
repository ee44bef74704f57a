"""What results share: one dataset, which saves to netCDF."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import xarray as xr

from ppv._results.build import FORMAT_VERSION
from ppv._results.display import Reported


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path that takes the place of `path` only if writing to it succeeds."""
    final = Path(path).resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {final.parent} does not exist.")
    with tempfile.TemporaryDirectory(dir=final.parent, prefix=".ppv-") as folder:
        yield Path(folder, final.name)
        Path(folder, final.name).replace(final)


@dataclass(frozen=True, repr=False, eq=False)
class Stored(Reported):
    """A result that is a view of `dataset`."""

    dataset: xr.Dataset
    _quantity: ClassVar[str]

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not isinstance(self.dataset, xr.Dataset) or self._quantity not in self.dataset:
            raise ValueError(f"This is not the dataset of a {kind}: it has no {self._quantity!r}.")
        if (version := self.dataset.attrs.get("format_version", 0)) > FORMAT_VERSION:
            raise ValueError(
                f"This {kind} has format {version}, but this ppv reads up to {FORMAT_VERSION}. "
                "Upgrade ppv."
            )

    @property
    def notes(self) -> list[str]:
        """Where the numbers came from, and what they assume."""
        return str(self.dataset.attrs.get("notes", "")).splitlines()

    @property
    def warnings(self) -> list[str]:
        """Which terms cannot be trusted, and what to do. Empty if all can."""
        return str(self.dataset.attrs.get("warnings", "")).splitlines()

    @property
    def target(self) -> str:
        """The name of what was predicted."""
        return str(self.dataset.attrs.get("target", "the target"))

    def to_netcdf(self, path: str | os.PathLike[str]) -> None:
        """Save the result. An existing file is replaced only once the new one is whole."""
        # netCDF has no periods, intervals or time zones, so such labels are saved as text.
        texts = {
            name: (coord.dims, np.vectorize(str)(coord.values))
            for name, coord in self.dataset.coords.items()
            if coord.size and coord.values.dtype == object
        }
        with replacing(path) as scratch:
            self.dataset.assign_coords(texts).to_netcdf(scratch, engine="h5netcdf")

    @classmethod
    def from_netcdf(cls, path: str | os.PathLike[str]) -> Self:
        """Open a result saved by `to_netcdf`."""
        return cls(xr.load_dataset(path))
