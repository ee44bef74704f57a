"""What results share: one dataset, which saves to netCDF."""

import os
from dataclasses import dataclass
from typing import ClassVar, Self

import xarray as xr

from ppv._results import netcdf
from ppv._results.build import FORMAT_VERSION
from ppv._results.display import Reported
from ppv._results.writing import replacing


@dataclass(frozen=True, repr=False, eq=False)
class Stored(Reported):
    """A result that is a view of `dataset`."""

    dataset: xr.Dataset
    _quantity: ClassVar[str]

    def __post_init__(self) -> None:
        kind, data = type(self).__name__, self.dataset
        if isinstance(data, xr.Dataset) and (saved := data.attrs.get("result", kind)) != kind:
            raise ValueError(f"This is the dataset of a {saved}. Open it with `ppv.{saved}`.")
        if not isinstance(data, xr.Dataset) or self._quantity not in {*data.variables, *data.attrs}:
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
        content = netcdf.to_bytes(self.dataset)
        with replacing(path) as scratch:
            scratch.write_bytes(content)

    @classmethod
    def from_netcdf(cls, path: str | os.PathLike[str]) -> Self:
        """Open a result saved by `to_netcdf`."""
        return cls(netcdf.load(path))
