"""The models of gpu_steps.py, in DML and in PyTorch."""
