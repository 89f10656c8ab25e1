"""What a finished study gives: statistics, tables, charts and reports."""
