"""Where the learner's data comes from. Every source hands out `Sequences`."""
