"""A lane observes and acts: a copy of an env, a row of a vector env, or one agent."""
