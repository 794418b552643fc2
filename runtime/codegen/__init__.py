"""From IR to Python source, with scalars as plain locals. Each writer extends the one before:
`lines`, `instructions`, `loops`, `functions`."""
