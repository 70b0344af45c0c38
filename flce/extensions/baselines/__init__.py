"""Published methods to compare against."""
