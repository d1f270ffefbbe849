"""What the facts mean: causes of holds, verdicts on kills, stalls and suspect nodes. No I/O and no clock."""
