"""Update rules: arrays in, arrays out. `base` says what a rule is; `registry` lists them."""
