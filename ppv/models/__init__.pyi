from ._data import load_data

__all__ = ["load_data"]
