description: The first attacker's contribution, as more clients attack.
paper: Figure 3
design: attack
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 10
settings: {partition: label, attack_ratio: 0.3}
vary:
  attack: [replicate, random-data, shuffle-labels, flip-labels]
  attackers: [1, 2, 3, 4]
variants: [shapley, least-core, structured-shapley, mc-least-core, individual, leave-one-out]
