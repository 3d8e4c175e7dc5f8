"""Writes mailing.csv: an invented test in which each customer got nothing, an e-mail or a voucher, with equal chance.

A voucher pays for those who have spent much, and an e-mail for those who came by the web. Some spending is not known.
"""

import csv
import random

random.seed(0)
with open("mailing.csv", "w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["Spent", "Channel", "Sent", "Margin"])
    for _ in range(10_000):
        spent, channel = random.uniform(0, 500), random.choice(["phone", "shop", "web"])
        sent = random.choice(["nothing", "e-mail", "voucher"])
        lift = {"nothing": 0, "e-mail": 0.2 * (channel == "web"), "voucher": 0.4 * (spent > 300)}[sent]
        margin = 30 * (random.random() < 0.1 + lift)
        table.writerow([f"{spent:.2f}" if random.random() < 0.95 else "", channel, sent, margin])
