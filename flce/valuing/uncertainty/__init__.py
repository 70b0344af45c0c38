"""How sure a valuation is: its sources of noise, its intervals, and what would narrow them."""
