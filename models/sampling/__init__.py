"""From logits to tokens: the sampler, log-probabilities and speculative drafts."""
