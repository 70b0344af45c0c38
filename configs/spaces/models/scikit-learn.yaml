# The options to search for a model with scikit-learn's interface, by its class's name without "Classifier" or
# "Regressor". In a pipeline they apply to the step of that class.
LogisticRegression:
  C: {low: 0.0001, high: 100.0, log: true}
LinearSVC:
  C: {low: 0.0001, high: 100.0, log: true}
SVC:
  C: {low: 0.01, high: 1000.0, log: true}
  gamma: {low: 0.0001, high: 1.0, log: true}
SVR:
  C: {low: 0.01, high: 100.0, log: true}
  gamma: {low: 0.0001, high: 1.0, log: true}
Ridge:
  alpha: {low: 0.001, high: 10000.0, log: true}
KNeighbors:
  n_neighbors: {low: 1, high: 50, log: true}
  weights: [uniform, distance]
DecisionTree:
  max_depth: {low: 2, high: 32, log: true}
  min_samples_leaf: {low: 1, high: 64, log: true}
RandomForest:
  max_features: {low: 0.1, high: 1.0}
  min_samples_leaf: {low: 1, high: 32, log: true}
ExtraTrees:
  max_features: {low: 0.1, high: 1.0}
  min_samples_leaf: {low: 1, high: 32, log: true}
GradientBoosting:
  learning_rate: {low: 0.01, high: 0.5, log: true}
  n_estimators: {low: 30, high: 300, log: true}
  max_depth: {low: 1, high: 8}
HistGradientBoosting:
  learning_rate: {low: 0.01, high: 0.5, log: true}
  max_iter: {low: 30, high: 300, log: true}
  max_leaf_nodes: {low: 4, high: 128, log: true}
  min_samples_leaf: {low: 2, high: 100, log: true}
XGB:
  learning_rate: {low: 0.01, high: 0.5, log: true}
  n_estimators: {low: 30, high: 300, log: true}
  max_depth: {low: 2, high: 10}
  min_child_weight: {low: 0.1, high: 30.0, log: true}
LGBM:
  learning_rate: {low: 0.01, high: 0.5, log: true}
  n_estimators: {low: 30, high: 300, log: true}
  num_leaves: {low: 4, high: 128, log: true}
  min_child_samples: {low: 2, high: 100, log: true}
