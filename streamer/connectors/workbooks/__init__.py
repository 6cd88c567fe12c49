"""The worksheets of Excel and OpenDocument workbooks, as tables."""
