"""The comparison of accounts by the links to other accounts that their profiles declare."""
