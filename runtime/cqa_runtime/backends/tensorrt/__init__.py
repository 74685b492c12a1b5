"""The TensorRT back end. Its modules import tensorrt, so they are imported only when it is wanted."""
