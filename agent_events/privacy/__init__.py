"""Filters, views and marks: what of a stream each audience gets."""
