"""Fitted tree models as text, and in the forms that SHAP, Treelite and ONNX take."""

from gpureg.export.explanation import explain
from gpureg.export.matrix import describe_columns, to_matrix
from gpureg.export.onnx_model import to_onnx
from gpureg.export.shap_model import to_shap
from gpureg.export.text import export_text
from gpureg.export.treelite_model import to_treelite

__all__ = [
    "describe_columns",
    "explain",
    "export_text",
    "to_matrix",
    "to_onnx",
    "to_shap",
    "to_treelite",
]
