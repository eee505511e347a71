"""The `migan` command. It is a separate package so that it runs before Keras is imported."""
