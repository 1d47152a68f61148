"""JSON Schemas for specs and reports."""
