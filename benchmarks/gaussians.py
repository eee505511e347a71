"""The 25 Gaussians: modes covered and the fraction of samples within 3 sigma, over seeds."""

import sys
import time

import common

import migan_keras as mk
from migan_keras.data.sources import synthetic


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    recipes = [name for name in mk.list_recipes() if name.startswith("gaussians_")]
    parser.add_argument("--recipes", nargs="+", default=recipes)
    args = parser.parse_args()
    rows = []
    for name in args.recipes[:1] if args.quick else args.recipes:
        steps = 20 if args.quick else mk.load_recipe(name).training.steps
        for seed in range(1 if args.quick else args.seeds):
            model, start = mk.from_recipe(name, seed=seed, steps=steps), time.perf_counter()
            model.fit(mk.load_data("gaussians"), steps_per_epoch=steps, verbose=0)
            seconds = time.perf_counter() - start
            counts = synthetic.count_mode_samples(model.sample(10_000, seed=0))
            quality = {"modes": int((counts >= 100).sum()), "within 3 sigma": counts.sum() / 10_000}
            rows.append({"recipe": name, "seed": seed, **quality, "seconds": seconds})
            print(rows[-1], file=sys.stderr)
    common.publish_results("gaussians", args.out, runs=rows)


if __name__ == "__main__":
    main()
