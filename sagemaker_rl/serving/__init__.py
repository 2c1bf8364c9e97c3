"""Private.

SageMaker's hosting contract over a model's ONNX graphs. docs/serving.md describes the routes.
"""
