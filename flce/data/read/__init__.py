"""From a user's file to a table of cells: delimited text, Parquet, workbooks and folders of images."""
