"""The parts of one neuron: its activation, its loss and its step size."""
