"""The source `ag-ui`."""
