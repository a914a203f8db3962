"""Saving a fitted model to one file, and loading it. docs/saving.md defines the format."""

from gpureg.saving.models import load, save

__all__ = ["load", "save"]
