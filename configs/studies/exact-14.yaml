description: Exact Shapley for 14 clients, and the samplers' errors against it.
paper: Figure 1, extended
design: removal
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 1
settings: {clients: 14, partition: label}
variants: [shapley, structured-shapley, tmc-shapley, guided-shapley, least-core, mc-least-core, surrogate-shapley, surrogate-least-core, individual, leave-one-out, random]
