"""Writing rows and cells, for the formats that are sheets: XLSX, XLS, ODS and CSV."""
