# The lines of `flce list`. What is not named here is described by its docstring.
methods:
  auto: "The default: shapley where that is affordable, else surrogate-shapley; for a recording, levelled-blend."
  shapley: What a client adds, averaged over every order of joining. Exact, from all coalitions.
  surrogate-shapley: Shapley values from a budget of coalitions and a model of the others. The sampler to try first.
  shard-shapley: Shapley values of equal shards of rows, so that splitting into several names gains nothing.
  leave-one-out: What the model loses without the client. Cheap, but clients with like data get nothing.
  individual: What the client's data achieves alone.
  banzhaf: What a client adds, averaged over all coalitions of the others. Exact.
  least-core: The division that gives no coalition much reason to leave. Exact.
  nucleolus: The one point of the least core that is fairest to the worst-off coalitions. Exact.
  random: A random division, as the baseline that others must beat.
  tmc-shapley: Shapley values from random orders of joining, each cut short once the score is reached.
  structured-shapley: Shapley values from orders in which every client takes every position.
  guided-shapley: Shapley values from orders whose first places are filled in turn.
  subsampled-shapley: Shapley values of some clients, and a regression for the others.
  mc-least-core: The least core of a random sample of coalitions.
  surrogate-least-core: The least core from a budget of coalitions and a model of the others.
  beta-shapley: Like shapley, with more weight on small coalitions.
  ipss: The terms of the Shapley value that come from the smallest coalitions.
  levelled-blend: "From one training: the mean of levelled-rounds and a game of whole trainings."
  levelled-rounds: "From one training: each round's Shapley values, from updates whose length and claimed weight do not count."
  multi-round: "From one training: the sum of each round's Shapley values."
  one-round: "From one training: Shapley values of models that are rebuilt from all rounds' updates."
  gtg-shapley: "From one training: multi-round with fewer scorings, and a bias."
  comfedsv: "From one training: completes the scores of clients that missed rounds."
  shapley-fl: "From one training: a running mean of the rounds' normalised Shapley values."
  maverick-shapley: "From one training: each round's Shapley values by class, which favours rare classes."
  in-run-shapley: "From one training: each update's effect on the test loss, to second order."
  fedif: "From one training: how well each update follows the test loss's gradient."
  fedce: "From one training: how far a client differs from the others, in its updates and its data."
  cgsv: "From one training: a reputation from each update's cosine with the mean. It scores no model."
  space: "From one training: Shapley values from how alike the clients' class prototypes are."
  fair-private: "Under secure aggregation: what each client can score from its own update and the sum."
  everybody-else: "Under secure aggregation: each client is valued from the others' scores, not its own."
utilities:
  data-quantity: "No test set: the number of rows."
  volume: "No test set: how widely the rows spread."
  robust-volume: "No test set: how widely the rows spread, with copies barely counted."
  information-gain: "No test set: what the rows' features tell a Bayesian linear model."
  label-information-gain: "No test set: what the rows and their labels tell a Bayesian linear model."
  cosine-gradient: "No test set: how well a coalition's updates point the way of all clients'."
  levelled-cosine: "No test set: the same, from updates whose length does not count."
  parameter-distance: "No test set: how near a coalition's model comes to that of all clients."
  cgsv: "No test set: the reputations of the method cgsv."
  self-reported: "No test set: the scores that clients report for themselves."
  wasserstein: How near a coalition's rows lie to the test rows, with no training.
  verfedsv: "For a vertical federation: what each client's columns take off the loss in one training."
models:
  mlp: "The default: a network with one hidden layer, trained in federated rounds."
  cnn: A small convolutional network for images.
  linear: Ridge regression, fitted to convergence from the clients' sums.
  logistic: Penalised logistic regression for two classes or more, fitted from the clients' sums.
  poisson: Penalised Poisson regression for counts, fitted from the clients' sums.
  cox: Cox regression for survival times (--time), stratified by client.
  xgboost: Boosted trees, to which each client adds its own in every round.
strategies:
  fedavg: "The default: the mean update, weighted by rows."
  fedavgm: The mean update, with momentum at the server.
  fedadagrad: The mean update, through Adagrad at the server.
  fedadam: The mean update, through Adam at the server.
  fedyogi: The mean update, through Yogi at the server.
  fedmedian: Each weight's median update, which resists outliers.
  fedtrimmedavg: Each weight's mean update without the extremes.
  krum: The update that lies nearest to its neighbours.
  fedprox: Clients are pulled towards the global model as they train.
  fedrandom: A strategy that is drawn anew in each round.
attacks:
  replicate: Add copies of its own rows.
  random-data: Add invented rows.
  shuffle-labels: Shuffle a share of its targets.
  flip-labels: Give a share of its rows the wrong target.
  add-test-rows: Train on a share of the test set.
  overstate-rows: Claim more rows than it has.
  split: Deal its rows at random among several names.
  split-sorted: Sort its rows by target, and cut them into several names.
  split-small: Keep most rows under one name, and give a few to others.
  clone: Enter all its rows under several names.
  clone-update: Send one update under several names.
  free-ride: Send an update of zero without training.
  free-ride-noise: Send noise without training.
  scale-update: Multiply its update.
  echo-update: Send the last global step back as its own.
  copy-update: Send the largest other client's update.
  swap-model: Send its best model in place of the one that was asked for.
  lie-scores: Report false scores on its own test rows.
