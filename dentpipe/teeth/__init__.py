"""Tooth records, geometry and networks that several tasks share."""
