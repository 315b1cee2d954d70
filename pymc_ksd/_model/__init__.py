"""From a model and a trace to a Target and a Sample. Only this package imports PyMC or PyTensor."""
