"""Jobs with no launcher class: from a file, and from `sagemaker_rl.train`."""
