"""What a board asks besides the shares: who is better off, whom to admit, and what more data is worth."""
