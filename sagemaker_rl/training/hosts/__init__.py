"""Which hosts a job has, and what runs on each."""
