description: What each of four attacks does to the attacker's contribution.
paper: Figure 2
design: attack
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 10
settings: {attack_ratio: 0.3}
vary:
  partition: [quantity, label]
  attack: [replicate, random-data, shuffle-labels, flip-labels]
variants: [shapley, least-core, structured-shapley, mc-least-core, surrogate-shapley, surrogate-least-core, individual, leave-one-out]
