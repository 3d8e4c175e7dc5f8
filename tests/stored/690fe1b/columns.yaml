episode: Customer
order: Date
observation:
  Balance: number
  Plan: category
action:
  Offer: category
reward: Margin
terminated: Churned
probability: Chance
