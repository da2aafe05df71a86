"""From a loss, a rule and its options to the update expressions of one step."""
