"""The held-out loss of the largest transformer, trained in float32 and with precision='bfloat16'."""

import transformer_models
from contenders import symbolic_model

import downhill
from downhill import symbolic

BATCH, BATCHES, HELD_OUT, EPOCHS = 4, 160, 40, 3


def main():
    symbolic.config.floatX = "float32"
    work = transformer_models.language_model(4, 256, 256, BATCH, batches=BATCHES)
    loss, params, inputs, reset = symbolic_model(work)
    train, valid = [each[HELD_OUT:] for each in work.data], [each[:HELD_OUT] for each in work.data]
    for seed in (0, 1):
        for name, precision in (("float32", {}), ("bfloat16", {"precision": "bfloat16"})):
            reset()
            options = {"batch_size": BATCH, "max_updates": EPOCHS, "rng": seed, "verbose": 0, **work.options}
            _, held_out = downhill.minimize(loss, train, valid, params, inputs, work.algo, **options, **precision)
            print(f"seed {seed}, {name:8}: {held_out['loss']:.4f}", flush=True)


if __name__ == "__main__":
    main()
