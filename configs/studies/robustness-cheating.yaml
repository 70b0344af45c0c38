description: What ten ways to cheat do to the attacker's share of a pot.
design: attack
datasets: [tictactoe, adult, bank, dota2]
conventions: paper
seeds: 10
settings: {clients: 5}
options: {shares: true}
vary:
  partition: [iid, label]
  attack: [split, split-small, clone, replicate, add-test-rows, overstate-rows, scale-update, clone-update, echo-update, copy-update]
variants: [shapley, shard-shapley, multi-round, levelled-rounds]
