"""The lanes of one agent's envs: copies of an env, or the rows of a vector env."""
