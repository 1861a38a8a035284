"""Verdicts with a controlled error rate, and the report that shows their evidence."""

from aftertaste.auditing.run import Audit, audit
from aftertaste.auditing.summary import Summary

__all__ = ["Audit", "Summary", "audit"]
