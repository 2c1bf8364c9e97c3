"""Trains 2019 TensorFlow models: each is built once as a graph, whose operations torch runs."""
