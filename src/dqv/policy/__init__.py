"""From weights and an observation to an action, for training, evaluation, video and `predict`."""
