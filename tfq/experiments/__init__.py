"""From one run to a result: groups of seeds, comparison, plots and tuning."""
