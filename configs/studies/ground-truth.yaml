description: Each method's payouts against exact retraining, on planted and natural federations.
design: ground-truth
conventions: suite
seeds: 5
first_seed: 300 # levelled-blend was chosen on 300 and 301, and no method on the later ones.
datasets:
  - adult+sizes
  - adult+classes
  - adult+noisy-labels
  - adult+idle
  - tictactoe+classes
  - tictactoe+twins
  - wine+sizes
  - wine+classes
  - wine+noisy-features
  - wine+long-updates
  - digits+noisy-features
  - digits+sole-owner
  - digits+mixed
  - digits+long-updates
  - mnist+classes
  - mnist+noisy-labels
  - mnist+idle
  - banking77+sizes
  - banking77+sole-owner
  - banking77+twins
  - heart+sites
  - tcga-brca+sites
  - impact+sites
  - bank-jobs+sites
  - adult-employers+sites
variants:
  - shapley
  - banzhaf
  - beta-shapley
  - least-core
  - individual
  - leave-one-out
  - {name: surrogate-shapley at 12, method: surrogate-shapley, budget: 12}
  - {name: structured-shapley at 12, method: structured-shapley, budget: 12}
  - {name: ipss at 12, method: ipss, budget: 12}
  - multi-round
  - levelled-rounds
  - levelled-blend
  - gtg-shapley
  - one-round
  - fair-private
  - everybody-else
  - shapley-fl
  - maverick-shapley
  - in-run-shapley
  - fedif
  - cgsv
  - fedce
  - space
  - {name: cosine-gradient, method: shapley, utility: cosine-gradient}
  - {name: levelled-cosine, method: shapley, utility: levelled-cosine}
  - {name: wasserstein, method: individual, utility: wasserstein}
