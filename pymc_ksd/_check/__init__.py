"""From a sample and a Target to one Report. `pipeline.py` is the place to start."""
