dentpipe:
  target: home
  outputs:
    home:
      type: duckdb
      # Relative to the build directory. The file replaces the warehouse if every test passes.
      path: warehouse.duckdb
      threads: 2
      config_options:
        autoinstall_known_extensions: false
      attach:
        - { path: ":memory:", alias: staging }
