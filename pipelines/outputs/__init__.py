"""What all pipelines write: folders of results, spreadsheets and formatted numbers."""
