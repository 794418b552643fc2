"""Training a model from a config: `train`, `load_model`, and the commands over them.

config        keys, declarations, toml_places   what was asked for, checked
data          reading, cells, preparation       a table, as the numbers that a network takes
network       layers, custom_layers             the layers, with their sizes
script        execution                         the DML that is generated, and calling it
trainer       folder, checkpoints, progress     the run, and what it leaves on disk
model         report, charts, onnx_*            what a run is used for
"""
