"""Greedy generation with a decoder that takes and gives its keys and values."""

import numpy as np


def generate(run, prompt, count, caches):
    """Yield each step's inputs and outputs. `caches` gives each past input's heads and size."""
    past = {name: np.zeros((len(prompt), h, 0, s), np.float32) for name, (h, s) in caches.items()}
    ids, seen = prompt, 0
    for _ in range(count):
        places = np.arange(seen, seen := seen + ids.shape[1])
        feeds = {
            "input_ids": ids,
            "attention_mask": np.ones((len(ids), seen), np.int64),
            "position_ids": np.tile(places, (len(ids), 1)),
            **past,
        }
        outputs = run(feeds)
        yield feeds, outputs
        logits, *present = outputs.values()
        ids, past = logits[:, -1:].argmax(-1), dict(zip(past, present, strict=True))
