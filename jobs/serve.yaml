# For `serve deploy`, or as the serveConfigV2 of a KubeRay RayService. Every node needs
# star-dist[ray-serve]. The server has no authentication, so keep the port on a private network.
proxy_location: EveryNode
http_options:
  host: 0.0.0.0
  port: 8000
applications:
  - name: star-dist
    route_prefix: /
    import_path: star_dist.cluster.serve:application
    args:
      run: s3://BUCKET/run
    deployments:
      - name: Labeller
        ray_actor_options:
          num_cpus: 2
          num_gpus: 0  # Give 1, or a fraction, to use GPUs. A replica sees only what it reserves.
        autoscaling_config:
          min_replicas: 1
          max_replicas: 8
          target_ongoing_requests: 32
