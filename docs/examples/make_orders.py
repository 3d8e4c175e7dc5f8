"""Writes orders.csv: an invented year of a subscription business whose offers were drawn at random.

An offer costs money now. It keeps a customer with a high balance from leaving, if it suits their plan.
"""

import csv
import random
from datetime import date

COSTS = {"none": 0, "month": 4, "year": 6}
SUITS = {"basic": "none", "plus": "month", "pro": "year"}

random.seed(0)
with open("orders.csv", "w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["Customer", "Date", "Balance", "Plan", "Offer", "Margin", "Churned"])
    for customer in range(3000):
        plan, balance = random.choice(list(SUITS)), random.uniform(0, 100)
        for month in range(1, 13):
            offer = random.choice(list(COSTS))
            churned = random.random() < (0.03 if offer == SUITS[plan] and balance > 50 else 0.3)
            margin = 10 + balance / 5 - COSTS[offer] + random.gauss(0, 2)
            table.writerow([customer, date(2025, month, 1), f"{balance:.2f}", plan, offer, f"{margin:.2f}", churned])
            if churned:
                break
