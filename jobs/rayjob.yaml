# A search on Kubernetes. It has never been launched. authOptions needs KubeRay 1.5.1 or later.
# Replace the image with your build of jobs/Dockerfile, and the bucket with yours.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: star-dist-tune
spec:
  entrypoint: >-
    python /home/ray/star-dist/jobs/tune.py s3://my-bucket/tickets
    --out s3://my-bucket/runs/search --categories 200 --trials 100
  backoffLimit: 3  # A new cluster continues the search from its run folder.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2  # This chooses the version of Ray's autoscaler.
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-gpus: "0"
        disable-usage-stats: "true"
      template:
        spec:
          serviceAccountName: star-dist  # Must be able to read and write the bucket.
          restartPolicy: Never
          containers:
            - name: head
              image: &image REGISTRY/star-dist:TAG
              env:
                # Ray does not tell a job which nodes can be added, so this repeats workerGroupSpecs.
                # Change both together. Memory is in bytes.
                - name: STAR_DIST_NODE_GROUPS
                  value: '[{"CPU": 6, "GPU": 1, "memory": 25769803776, "max_nodes": 16}]'
              resources:
                limits: {cpu: "8", memory: 48Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: star-dist
            restartPolicy: Never
            # Add your cloud's node selector and toleration for spot nodes here.
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: 1}
