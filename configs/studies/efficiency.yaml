description: The time that each method takes with no cache.
paper: Figure 4
design: timing
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 10
settings: {partition: label}
variants: [shapley, least-core, structured-shapley, mc-least-core, surrogate-shapley, surrogate-least-core, individual, leave-one-out, multi-round]
