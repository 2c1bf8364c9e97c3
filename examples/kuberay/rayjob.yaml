# Trains examples/cartpole.py on a Ray cluster that lasts as long as the job. See docs/clusters.md.
#
#   kubectl create configmap training-code --from-file=examples/cartpole.py
#   kubectl apply -f examples/kuberay/rayjob.yaml
#
# It needs KubeRay 1.5.1 or later.
# First put in your own bucket, the image's name in your registry, and a service account that may use the bucket.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cartpole
spec:
  entrypoint: >-
    sagemaker-rl train /code/cartpole.py --output /tmp/job
    --set rl.training.config.num_workers=4
    --set rl.launcher.checkpoint_uri=s3://amzn-s3-demo-bucket/cartpole/checkpoints
    --set rl.launcher.model_uri=s3://amzn-s3-demo-bucket/cartpole
  # Each retry gets a new cluster, and resumes from the checkpoints on S3.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300

  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image sagemaker-rl:cpu
          env: &env
            - name: RAY_USAGE_STATS_ENABLED
              value: "0"
            # By default `ray job stop` leaves the script only 3 s to save.
            - name: RAY_JOB_STOP_WAIT_TIME_S
              value: "120"

  rayClusterSpec:
    rayVersion: "2.61.0"
    # The operator makes a token, gives it to every pod, and sends it with its own requests.
    # With RAY_AUTH_TOKEN alone it would be refused, and would fail the job.
    authOptions: {mode: token}
    headGroupSpec:
      # Keeps the workers off the head. The script and the trainer still run here.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          # Only this pod uses S3.
          serviceAccountName: sagemaker-rl
          containers:
            - name: head
              image: *image
              env: *env
              resources:
                requests: {cpu: "2", memory: 6Gi}
                limits: {cpu: "2", memory: 6Gi}
              volumeMounts:
                - {name: code, mountPath: /code, readOnly: true}
          volumes:
            - name: code
              configMap: {name: training-code}
    workerGroupSpecs:
      - groupName: samplers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {num-cpus: "2"}
        template:
          spec:
            containers:
              - name: sampler
                image: *image
                env: *env
                resources:
                  requests: {cpu: "2", memory: 4Gi}
                  limits: {cpu: "2", memory: 4Gi}
