# Defaults by data set, which a study takes up with `conventions: NAME`. Its own settings and your options win.

# Chen et al. (2024) choose each model's round on the test set, and count no model as a score of 0. The first
# flatters every model, and the second pays for useless data, so nobody should pay by them.
paper:
  adult: {checkpoint: best, empty: zero, utility: accuracy}
  bank: {checkpoint: best, empty: zero, utility: accuracy}
  creditcard: {checkpoint: best, empty: zero}
  dota2: {checkpoint: best, empty: zero}
  tictactoe: {checkpoint: best, empty: zero}

# The planted federations of the ground-truth suite are all scored by accuracy, if they have classes.
suite:
  adult: {utility: accuracy}
