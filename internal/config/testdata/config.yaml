# Every key that the config has.
policy:
  read_paths: [~/datasets, {path: /srv/données, recursive: false, at: /mnt/data}]
  write_paths:
    - ${OUT}/reports
  exec_paths: [/usr/bin]
  hidden_paths: [secrets]
  network: [api.example.com, "*.example.org:443", "localhost:5432"]
  hosts: {api.example.com: 192.0.2.1}
  timeout: 90s
  max_timeout: 10m
  allow_spawn: false
  env_passthrough: [CI, PATH]
  limits:
    memory: 2GiB
    cpus: 1.5
    cpu_time: 60s
    open_files: 4096
    file_size: 1GiB
  flags: {allow_tmp: false, allow_home: true}
workspace: write
isolation: namespaces
image: debian:12
enabled_tools: ["fs:*", system:shell]
shell: {allow: [mytool], unlisted: deny}
