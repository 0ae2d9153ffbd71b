# Stretto on a Ray cluster: `serve deploy deploy/ray-serve.yaml`. See docs/cluster.md.
proxy_location: HeadOnly
http_options:
  host: 0.0.0.0  # open to the network, so set LLAMA_API_KEY on the nodes
  port: 8080

applications:
  - name: stretto
    route_prefix: /
    import_path: stretto.cli.cluster:application
    args:
      flags: -hf HuggingFaceTB/SmolLM2-1.7B-Instruct -c 8192 --parallel 4 --metrics
    deployments:
      - name: Replica
        ray_actor_options:
          num_cpus: 8  # and so 8 threads, unless the flags have -t
        autoscaling_config:
          min_replicas: 2
          max_replicas: 8
          target_ongoing_requests: 3  # a little below --parallel
          upscale_delay_s: 30
          downscale_delay_s: 600  # a replica takes its prefixes and stored responses with it
      - name: Front
        num_replicas: 1  # it alone knows where those are
        ray_actor_options:
          num_cpus: 1
