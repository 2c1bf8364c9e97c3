"""Evaluates a model as a SageMaker job, with the flags and output lines of the 2019
`evaluate-ray.py`.

Give the model, unpacked or as model.tar.gz, in the channel `model`. The result goes to
output/data/evaluation.json.
"""

from sagemaker_rl.evaluation import job_main

if __name__ == "__main__":
    job_main()
