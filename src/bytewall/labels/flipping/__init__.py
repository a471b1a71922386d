"""The parts of `flip`: the flips, the classifiers, the defences and their jobs."""
