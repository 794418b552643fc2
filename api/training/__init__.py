"""Training a model from a config: `train`, `load_model`, and the commands over them.

config      keys, declarations                  what was asked for, checked
data/                                           a table, as the numbers that a network takes
network     layers, custom_layers               the layers, with their sizes
script      recipe, dml_text, execution         the DML that is generated, and calling it
trainer     epochs, resuming, progress          the run
folder      checkpoints, report/                what it leaves on disk
model       onnx/                               what it is used for
"""
