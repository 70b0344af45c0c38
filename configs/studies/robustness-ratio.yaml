description: The attacker's contribution, as it alters more of its rows.
paper: Figure 3
design: attack
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 10
settings: {partition: label}
vary:
  attack: [replicate, random-data, shuffle-labels, flip-labels]
  attack_ratio: [0.1, 0.3, 0.5, 0.8]
variants: [shapley, least-core, structured-shapley, mc-least-core, individual, leave-one-out]
