"""vLLM's CPU platform, changed so that a whole engine runs over attnjit's simulator without vLLM's compiled code."""

import torch


def choose():
    return None if torch.cuda.is_available() else "simulated_platform_class.SimulatedPlatform"
